// What an instance's status means to an operator.

import { formatTimeUntil } from './format.js';

/** @import {Instance, Pool, Resource, Use} from './types.js' */

/**
 * Returns the instance's state, or a condition that takes precedence, such as unhealthy.
 * @param {Instance} inst
 */
export function getCondition(inst) {
  if (!inst.reporting) return 'silent';
  if (inst.health === 'unhealthy' && (inst.state === 'active' || inst.state === 'standby')) return 'unhealthy';
  if (inst.request?.goal === 'park' && inst.drained) return 'drained';
  return inst.request?.waiting ? 'due' : inst.state;
}

/** Conditions, most urgent first. */
export const CONDITIONS = ['unhealthy', 'silent', 'due', 'draining', 'rejuvenating', 'starting', 'drained', 'active',
  'standby', 'stopped'];

/** @param {Instance} inst */
export const getRemainingLowerBound = (inst) => inst.remaining?.lower_seconds ?? Number.MAX_VALUE;

/** @param {Instance} a @param {Instance} b */
export const compareByUrgency = (a, b) =>
  CONDITIONS.indexOf(getCondition(a)) - CONDITIONS.indexOf(getCondition(b)) ||
    getRemainingLowerBound(a) - getRemainingLowerBound(b);

/** @param {Use} [use] */
export const getUtilization = (use) => (use?.limit ? (use.used ?? 0) / use.limit : 0);

/**
 * The resource that is forecast to run out, or else the one with the highest utilization.
 * @param {Instance} inst @returns {Resource}
 */
export function findLimitingResource(inst) {
  /** @type {Resource[]} */
  const resources = ['memory', 'heap', 'metaspace', 'direct_buffers', 'deleted_files', 'threads', 'fds'];
  return inst.remaining?.cause ??
    resources.reduce((a, b) => (getUtilization(inst.use?.[b]) > Math.max(getUtilization(inst.use?.[a]), 0.25) ? b : a));
}

/** @param {Instance} inst @param {number} now */
export function formatNote(inst, now) {
  const { request, hold } = inst;
  return [
    !inst.reporting && 'agent is not reporting',
    request && (request.waiting || (getCondition(inst) === 'drained' ? 'drained until released'
      : inst.state === 'active' ? 'switching over' : `${inst.in_flight} in flight`)),
    hold && `on hold for ${formatTimeUntil(hold.until, now)}${hold.reason ? `: ${hold.reason}` : ''}`,
    inst.failure,
    inst.symptom && `health check: ${inst.symptom}`,
    inst.problem,
  ].filter(Boolean).join('; ');
}

/**
 * Counts the rejuvenations that require an operator's approval; the others wait for budget, or are only observed.
 * @param {Pool} pool
 */
export const countPendingApprovals = ({ instances, mode, hold, backoff }) =>
  instances.filter((inst) => inst.request?.needs_approval && (mode === 'approve' || hold || backoff || inst.hold)).length;
