// The scaler's model: latency by load and instance count, its uncertainty, and a cross-section.

import { h } from '../lib/dom.js';
import { formatAmount, formatCount, formatNumber, formatPercent } from '../lib/format.js';
import { renderLegendEntry, renderPlot } from './plot.js';
import { createValueAxis } from './scale.js';

/** @import {Pool, Surface, SurfaceCell} from '../lib/types.js' */
/** @import {Child} from '../lib/dom.js' */
/** @import {Point} from './plot.js' */

/** @param {Surface} surface @param {number} size */
function findNearestRow({ instances }, size) {
  return instances.reduce((best, n, row) => (Math.abs(n - size) < Math.abs(instances[best] - size) ? row : best), 0);
}

/** @param {Surface} surface */
function computeLoadTicks({ requests_per_second: loads }) {
  const maxValue = loads[loads.length - 1];
  return createValueAxis(maxValue).ticks.filter((load) => load > 0 && load < maxValue);
}

/** @param {Surface} surface @param {Pool} pool @param {string} label @param {(cell: SurfaceCell) => [tone: string, strength: number]} getCellStyle @param {Child} legend */
function renderHeatMap(surface, pool, label, getCellStyle, legend) {
  const { instances, requests_per_second: loads, cells } = surface;
  const [columns, rows] = [loads.length, instances.length];
  // A cell is centered on its load.
  const scaleX = (/** @type {number} */ load) => Math.max(0, Math.min(100, (100 * (load / loads[0] - 0.5)) / columns)).toFixed(1);
  const scaleY = (/** @type {number} */ row) => (100 - (100 * (row + 0.5)) / rows).toFixed(1);
  /** @param {string} kind @param {number} size @param {number} load */
  const renderMarker = (kind, size, load) =>
    h(`i.spot.${kind}`, { '--x': scaleX(load), '--y': scaleY(findNearestRow(surface, size)) });
  const edge = cells.map((row, i) =>
    `H${[...row, undefined].findIndex((cell) => !cell || cell.latency_ms > (pool.objective_ms ?? Infinity))}V${rows - i - 1}`);
  return h('figure.plot.heat', {},
    h('div.field', { role: 'img', 'aria-label': label },
      h('svg', { viewBox: `0 0 ${columns} ${rows}`, preserveAspectRatio: 'none' },
        cells.map((row, i) => row.map((cell, j) => {
          const [tone, strength] = getCellStyle(cell);
          const text = `${formatCount(instances[i], 'instance')} at ${formatNumber(loads[j])} req/s: ${formatAmount('latency', cell.latency_ms)} ± ${formatPercent(cell.doubt)}${cell.fell_back ? ', by the queueing model' : ''}`;
          return h('rect', { x: j, y: rows - i - 1, width: 1, height: 1, class: tone,
            'fill-opacity': (0.06 + 0.84 * Math.min(strength, 1)).toFixed(2) }, h('title', {}, text));
        })).flat(),
        h('path.line.ink', { d: `M0 ${rows}${edge.join('').replace('H', 'm').replace('V', ' 0V')}` })),
      instances.map((n, row) => (rows <= 8 || row % 2 === 0) && h('span.tick.left', { '--y': scaleY(row) }, formatNumber(n))),
      computeLoadTicks(surface).map((load) => h('span.tick.under', { '--x': scaleX(load) }, `${formatNumber(load)}/s`)),
      (surface.samples ?? []).map((sample) => renderMarker('measured', sample.instances, sample.requests_per_second)),
      renderMarker('present', pool.serving, pool.requests_per_second)),
    h('figcaption.legend', {}, legend));
}

/** @param {Surface} surface @param {Pool} pool @param {number} objective */
export const renderLatencyMap = (surface, pool, objective) =>
  renderHeatMap(surface, pool, 'Predicted latency by load and number of instances',
  ({ latency_ms: ms }) => (ms > objective ? ['red', 0.1 + (0.1 * ms) / objective] : ['teal', (ms / objective) ** 2]),
  [renderLegendEntry('teal fill', 'Within the objective'), renderLegendEntry('red fill', 'Above the objective'),
    renderLegendEntry('ink dot', 'Measured'), renderLegendEntry('amber dot', 'Now')]);

/** @param {Surface} surface @param {Pool} pool */
export function renderUncertaintyMap(surface, pool) {
  const maxValue = Math.max(0.1, ...surface.cells.flat().map((cell) => cell.doubt));
  return renderHeatMap(surface, pool, 'Uncertainty of the predicted latency',
    ({ doubt, fell_back }) => [fell_back ? 'grey' : 'violet', (0.7 * doubt) / maxValue],
    [renderLegendEntry('violet fill', 'Kriging'), renderLegendEntry('grey fill', 'Queueing model'),
      `Maximum ± ${formatPercent(maxValue)}`]);
}

/**
 * Latency against load at about the pool's current size.
 * @param {Surface} surface @param {Pool} pool @param {number} objective
 */
export function renderCrossSection(surface, pool, objective) {
  const row = findNearestRow(surface, pool.serving);
  const loads = surface.requests_per_second;
  /** @param {number} deviations @returns {Point[]} */
  const curve = (deviations) => surface.cells[row].map((cell, i) =>
    [loads[i], cell.latency_ms * Math.exp(deviations * cell.doubt)]);
  return renderPlot({
    label: 'Predicted latency by load',
    x: { from: 0, to: loads[loads.length - 1],
      ticks: computeLoadTicks(surface).map((load) => [load, `${formatNumber(load)}/s`]),
      format: (load) => `${formatNumber(load)} req/s` },
    y: { ...createValueAxis(2 * objective), format: (y) => formatAmount('latency', y) },
    lines: [{ name: `With ${formatCount(surface.instances[row], 'instance')}`, tone: 'blue', points: curve(0) }],
    band: { name: '± 1 deviation', tone: 'blue', outline: [...curve(1), ...curve(-1).reverse()] },
    limit: { y: objective, name: `Objective ${formatAmount('latency', objective)}` },
    marks: [{ name: 'Now', tone: 'amber', x: pool.requests_per_second }],
  });
}
