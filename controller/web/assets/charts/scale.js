// Round numbers for axes.

/** @typedef {{top: number, ticks: number[]}} Axis It starts at zero. */

const TIME_STEPS = [5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600, 43200, 86400, 172800, 604800,
  2419200].map((s) => s * 1000);

/** @param {number} maxValue @param {'bytes'|'whole'|'any'} [kind] @returns {Axis} */
export function createValueAxis(maxValue, kind = 'any') {
  const top = 1.12 * (maxValue || 1);
  const minStep = Math.max(top / 5, kind === 'any' ? 0 : 1);
  const decade = 10 ** Math.floor(Math.log10(minStep));
  const step = kind === 'bytes' ? 2 ** Math.ceil(Math.log2(minStep))
    : decade * ([1, 2, 5].find((m) => m * decade >= minStep) ?? 10);
  return { top, ticks: Array.from({ length: Math.floor(top / step) + 1 }, (_, i) => i * step) };
}

/**
 * Returns an axis maximum that includes limit, and clips values above 3 times limit.
 * @param {number} maxValue @param {number} [limit]
 */
export const extendToLimit = (maxValue, limit) => (limit ? Math.max(limit, Math.min(maxValue, 3 * limit)) : maxValue);

/**
 * Ticks on round local times.
 * @param {number} from @param {number} to
 */
export function computeTimeTicks(from, to) {
  const step = TIME_STEPS.find((s) => s >= (to - from) / 5.5) ?? (to - from) / 5;
  const zone = new Date(to).getTimezoneOffset() * 60e3;
  const ticks = [];
  for (let time = Math.ceil((from - zone) / step) * step + zone; time <= to; time += step) ticks.push(time);
  return { ticks, step };
}
