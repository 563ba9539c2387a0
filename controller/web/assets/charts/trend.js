// A pool over time: latency against its objective, and size against load.

import { formatAmount, formatNumber } from '../lib/format.js';
import { renderPlot, createTimeAxis } from './plot.js';
import { createValueAxis, extendToLimit } from './scale.js';

/** @import {Pool, Trend, TrendPoint} from '../lib/types.js' */
/** @import {Point} from './plot.js' */

/**
 * An interval with no readings breaks the line.
 * @param {Trend} trend @param {(point: TrendPoint) => number|null} getValue @returns {Point[]}
 */
function buildSeries({ points, step_seconds }, getValue) {
  return points.flatMap((point, i) => {
    /** @type {Point[]} */
    const gap = i > 0 && point.time - points[i - 1].time > 3000 * step_seconds ? [[point.time - 1, null]] : [];
    return [...gap, [point.time, getValue(point)]];
  });
}

/** @param {Point[]} points */
const findMaxValue = (points) => Math.max(0, ...points.map(([, y]) => y ?? 0));

/** @param {Trend} trend @param {number} now */
const createTrendAxis = ({ points, step_seconds }, now) =>
  createTimeAxis(Math.min(points[0]?.time ?? now, now - 30e3 * step_seconds), now);

/** @param {Pool} pool @param {Trend} trend @param {number} now */
export function renderLatencyChart({ name, objective_ms: objective }, trend, now) {
  const points = buildSeries(trend, (p) => p.latency_ms);
  return renderPlot({
    label: `Latency of ${name}`,
    x: createTrendAxis(trend, now),
    y: { ...createValueAxis(extendToLimit(findMaxValue(points), objective)), format: (y) => formatAmount('latency', y) },
    lines: [{ name: 'Mean latency', tone: 'blue', style: 'area', points }],
    limit: objective ? { y: objective, name: `Objective ${formatAmount('latency', objective)}` } : undefined,
  });
}

/** @param {Pool} pool @param {Trend} trend @param {number} now */
export function renderLoadChart({ name }, trend, now) {
  const [load, serving, wanted] = [buildSeries(trend, (p) => p.requests_per_second),
    buildSeries(trend, (p) => p.serving), buildSeries(trend, (p) => p.wanted)];
  return renderPlot({
    label: `Load and instances of ${name}`,
    x: createTrendAxis(trend, now),
    y: { ...createValueAxis(findMaxValue(load)), format: formatNumber },
    right: { ...createValueAxis(1.25 * Math.max(findMaxValue(serving), findMaxValue(wanted)), 'whole'), format: formatNumber },
    lines: [
      { name: 'Requests per second', tone: 'teal', style: 'area', points: load },
      { name: 'Desired', tone: 'grey', style: 'dashed', points: wanted, right: true },
      { name: 'Serving (right)', tone: 'violet', style: 'steps', points: serving, right: true },
    ],
  });
}
