// The parts of the API's responses that the dashboard reads. docs/reference/openapi.json describes them.

/**
 * @typedef {'memory'|'heap'|'metaspace'|'direct_buffers'|'deleted_files'|'threads'|'fds'|'latency'} Resource
 * @typedef {{used?: number, limit?: number, source?: string}} Use
 * @typedef {{seconds: number, lower_seconds: number, cause: Resource}} Remaining
 * @typedef {{until: string, reason?: string}} Pause
 * @typedef {{goal: string, cause: string, why: string, needs_approval?: boolean, waiting?: string}} Request
 * @typedef {{pid: number, started: number}} RunID
 * @typedef {{id: string, address: string, type?: string, state: string, health: string, symptom?: string, reporting: boolean, run: RunID,
 *   born?: string, drained: boolean, in_flight: number, requests: number, requests_per_second: number,
 *   use?: Partial<Record<Resource, Use>>, remaining?: Remaining, request?: Request, hold?: Pause, problem?: string,
 *   error_rate: number|null, failure?: string, notices?: {code: string, message: string}[]}} Instance
 * @typedef {{name: string, mode: string, listen?: string, model?: string, wanted: number, serving: number, lead_seconds: number,
 *   requests_per_second: number, latency_ms: number|null, error_rate: number|null, objective_ms?: number, requests: number, failed: number,
 *   rejuvenations: number, crashes: number, hold?: Pause, backoff?: Pause, overridden_until?: string, problems?: string[],
 *   instances: Instance[]}} Pool
 * @typedef {{site: string, version: string, time: string, pools: Pool[]}} Status
 *
 * @typedef {{resource: Resource, use: Use, per_second: number|null, per_request: number|null, remaining?: Remaining, reason: string}} ResourceForecast
 * @typedef {{pool: string, instance: Instance, lead_seconds: number, courses: ResourceForecast[], learned?: string[], decision: string}} Explanation
 * @typedef {{run: RunID, times: number[], used: Partial<Record<Resource, (number|null)[]>>}} Run
 * @typedef {{time: number, requests_per_second: number, latency_ms: number|null, serving: number, wanted: number}} TrendPoint
 * @typedef {{pool: string, step_seconds: number, points: TrendPoint[]}} Trend
 *
 * @typedef {{seq: number, time: string, kind: string, pool?: string, instance?: string, warning?: boolean, message: string, evidence?: string}} LogEvent
 * @typedef {{events: LogEvent[], next: number}} Events
 *
 * @typedef {{resource: Resource, per_hour: number, per_request: number|null, limit_share_per_hour: number|null}} Leak
 * @typedef {{pool: string, runs: number, leaks: Leak[], rejuvenations_per_day: number, crashes_per_day: number, counted_seconds: number,
 *   release?: {since: string, verdict: string, detail: string}, learned: string[]}} LeakReport
 *
 * @typedef {{latency_ms: number, doubt: number, fell_back?: boolean}} SurfaceCell
 * @typedef {{type?: string, instances: number[], requests_per_second: number[], cells: SurfaceCell[][],
 *   samples: {instances: number, requests_per_second: number, latency_ms: number}[]|null}} Surface
 * @typedef {{policy: string, model: string, observe_only: boolean, min: number, max: number, objective_ms: number,
 *   decision: {wanted: number, reason: string, problem?: string}, surface?: Surface}} Scaling
 *
 * @typedef {{name: string, address?: string, voter: boolean, witness?: boolean, evacuated?: boolean, reachable: boolean, path?: string[], round_trip_ms: number}} Site
 * @typedef {{pool: string, site: string, demand: number, capacity: number, untested?: boolean, worn?: boolean, instances: number,
 *   life_seconds?: number, shares?: Record<string, number>, pinned?: boolean}} SharedPool
 * @typedef {{self: string, federated: boolean, manager?: string, sites: Site[]|null,
 *   links: {from: string, to: string, round_trip_ms: number}[]|null, pools: SharedPool[]|null, problems?: string[]}} Sites
 * @typedef {{name: string, address: string, path?: string[], relayed: boolean, avoided: boolean}} Member
 * @typedef {{members: Member[]|null, links: {from: string, to: string, delay_ms: number}[]|null}} Overlay
 *
 * @typedef {{
 *   role: {role: 'operator'|'read-only'}, status: Status, explain: Explanation, samples: {runs: Run[]}, trends: {pools: Trend[]},
 *   events: Events, leaks: {pools: LeakReport[]}, scaling: Scaling, sites: Sites, overlay: Overlay,
 * }} Responses The response to a GET of each path under /v1/.
 */

export {};
