// An instance's use of one resource against its limit: past runs, the live one, and the forecast.

import { useFeed, useEvents } from '../lib/feeds.js';
import { RESOURCES, formatAmount, isByteResource } from '../lib/format.js';
import { renderPlot, createTimeAxis } from './plot.js';
import { createValueAxis, extendToLimit } from './scale.js';

/** @import {Explanation, LogEvent, Resource, Run} from '../lib/types.js' */
/** @import {Line, Point} from './plot.js' */
/** @typedef {{explanation: Explanation, runs: Run[], events: LogEvent[]}} InstanceHistory */

export const HISTORY_EVENT_LIMIT = 100;
// A limit above MAX_LIMIT_RATIO times the usage would flatten the line, so it appears only in the legend.
const MAX_LIMIT_RATIO = 10;
const MARKS = new Map([['rejuvenated', { name: 'Rejuvenated', tone: 'violet' }], ['crashed', { name: 'Crashed', tone: 'red' }]]);

/** @param {string} instance */
export function useInstanceHistory(instance, withPast = true) {
  const explained = useFeed('explain', { instance });
  const live = useFeed('samples', { instance }).data?.runs;
  const events = useEvents({ target: instance, limit: HISTORY_EVENT_LIMIT }).data?.events ?? [];
  // Past runs are costly to read, and change only when the live one does.
  const past = (live && withPast &&
    useFeed('samples', { instance, past: true }, 600, String(live[0]?.run.started)).data?.runs) || [];
  const runs = [...past, ...(live ?? []).filter(({ run }) => run.started !== past.at(-1)?.run.started)];
  return { explained, instanceHistory: explained.data && live && { explanation: explained.data, runs, events } };
}

/** @param {InstanceHistory} instanceHistory @param {Resource} resource @param {number} now */
export function renderForecastChart({ explanation, runs, events }, resource, now) {
  const resourceForecast = explanation.courses.find((c) => c.resource === resource);
  const { limit, source } = resourceForecast?.use ?? {};
  /** @type {Point[]} */
  const points = runs.flatMap(({ times, used }) => times.length ? [
    ...(used[resource] ?? []).map((y, i) => /** @type {Point} */ ([times[i], y])),
    /** @type {Point} */ ([times[times.length - 1] + 1, null]),
  ] : []);
  const past = Math.max(now - (points[0]?.[0] ?? now), 30e3);
  const level = resourceForecast?.use.used ?? points.findLast(([, y]) => y !== null)?.[1] ?? 0;
  const remaining = limit ? resourceForecast?.remaining : undefined;
  const ahead = Math.min(Math.max(1150 * (remaining?.seconds ?? 0), past / 5), 2 * past);
  const maxValue = points.reduce((m, [, y]) => Math.max(m, y ?? 0), 0);
  /** @type {Line[]} */
  const lines = [{ name: RESOURCES[resource], tone: 'teal', style: 'area', points }];
  const marks = events.flatMap(({ kind, time }) => {
    const mark = MARKS.get(kind);
    return mark ? [{ ...mark, x: Date.parse(time) }] : [];
  });
  let band;
  if (remaining && limit) {
    /** @type {Point[]} */
    const [start, early, likely] = [[now, level], [now + 1000 * remaining.lower_seconds, limit],
      [now + 1000 * remaining.seconds, limit]];
    lines.push({ name: 'Forecast', tone: 'amber', style: 'dashed', points: [start, likely], hideInReadout: true });
    band = { name: 'Range to the lower bound', tone: 'gold', outline: [start, early, likely] };
  }
  const showLimit = limit && (remaining || resource === 'latency' || limit < MAX_LIMIT_RATIO * maxValue);
  return renderPlot({
    label: `${RESOURCES[resource]} of ${explanation.instance.id}`,
    x: createTimeAxis(now - past, now + ahead),
    y: { ...createValueAxis(showLimit ? extendToLimit(maxValue, limit) : maxValue,
      isByteResource(resource) ? 'bytes' : resource === 'latency' ? 'any' : 'whole'), format: (y) => formatAmount(resource, y) },
    limit: limit ? { y: limit, name: `${resource === 'latency' ? 'Objective' : 'Limit'} ${formatAmount(resource, limit)}${source && resource !== 'latency' ? ` (${source})` : ''}` } : undefined,
    future: now, lines, band, marks,
  });
}
