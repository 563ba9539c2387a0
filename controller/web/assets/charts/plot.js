// A line chart. Lines are drawn in a square that CSS stretches, and labels are positioned over it in
// percent, so nothing is measured and text keeps its size on any screen.

import { h, redraw } from '../lib/dom.js';
import { NONE, formatTimestamp, formatTickTime } from '../lib/format.js';
import { computeTimeTicks } from './scale.js';

/** @import {Child} from '../lib/dom.js' */
/** @import {Axis} from './scale.js' */
/**
 * @typedef {[x: number, y: number|null]} Point A null breaks the line.
 * @typedef {Axis & {format: (y: number) => string}} YAxis
 * @typedef {{from: number, to: number, ticks: [number, string][], format: (x: number) => string}} XAxis
 * @typedef {{name: string, tone: string, points: Point[], style?: 'area'|'dashed'|'steps', right?: boolean, hideInReadout?: boolean}} Line
 * @typedef {object} Plot
 * @property {string} label Names the chart for a screen reader, and among the page's charts.
 * @property {XAxis} x
 * @property {YAxis} y
 * @property {YAxis} [right]
 * @property {Line[]} lines
 * @property {{name: string, tone: string, outline: Point[]}} [band]
 * @property {{name: string, y: number}} [limit]
 * @property {{name: string, tone: string, x: number}[]} [marks]
 * @property {number} [future] Where on x the forecast begins.
 */

/** @type {{label: string, at: number}|undefined} The chart under the cursor, and the cursor's x from 0 to 1. */
let cursor;

/** @param {number} from @param {number} to @returns {XAxis} */
export function createTimeAxis(from, to) {
  const { ticks, step } = computeTimeTicks(from, to);
  return { from, to, ticks: ticks.map((time) => [time, formatTickTime(time, step)]), format: formatTimestamp };
}

/** @param {Plot} p */
export function renderPlot(p) {
  /** @param {number} x */
  const scaleX = (x) => round((100 * (x - p.x.from)) / (p.x.to - p.x.from));
  /** @param {number} y */
  const scaleY = (y, axis = p.y) => round(100 - (100 * y) / axis.top);
  /** @param {Point[]} points @returns {Point[]} */
  const scalePoints = (points, axis = p.y) => points.map(([x, y]) => [scaleX(x), y === null ? null : scaleY(y, axis)]);
  /** @param {YAxis} axis @param {string} side */
  const renderAxisLabels = (axis, side) =>
    axis.ticks.map((y) => h(`span.tick.${side}`, { '--y': scaleY(y, axis) }, y ? axis.format(y) : '0'));
  const marks = (p.marks ?? []).filter(({ x }) => x >= p.x.from && x <= p.x.to);
  const cursorPosition = cursor?.label === p.label ? cursor.at : undefined;
  return h('figure.plot', { class: p.right && 'two-axes' },
    h('div.field', { role: 'group', 'aria-label': `${p.label}. Use the arrow keys to inspect values.`, tabindex: 0,
      ...createCursorHandlers(p.label) },
      p.future !== undefined && h('div.future', { '--x': scaleX(p.future) }, h('span', {}, 'now')),
      h('svg', { viewBox: '0 0 100 100', preserveAspectRatio: 'none', 'aria-hidden': 'true' },
        h('path.grid', { d: p.y.ticks.map((y) => `M0 ${scaleY(y)}H100`).join('') }),
        p.band && h('path.band', { class: p.band.tone, d: `${buildPath(scalePoints(p.band.outline))}Z` }),
        p.lines.map((line) => renderLine(line, scalePoints(line.points, line.right ? p.right : p.y)))),
      h('div', { 'aria-hidden': 'true' },
        renderAxisLabels(p.y, 'left'),
        p.right && renderAxisLabels(p.right, 'right'),
        p.x.ticks.filter(([x]) => scaleX(x) > 3 && scaleX(x) < 97).map(([x, text]) =>
          h('span.tick.under', { '--x': scaleX(x) }, text))),
      p.limit && p.limit.y <= p.y.top && h('div.limit', { '--y': scaleY(p.limit.y) }, h('span', {}, p.limit.name)),
      h('div', {}, marks.map(({ x, tone, name }) =>
        h('div.mark', { class: tone, '--x': scaleX(x), title: `${name} at ${p.x.format(x)}` }))),
      cursorPosition !== undefined && renderReadout(p, cursorPosition)),
    h('figcaption.legend', {},
      p.lines.map((line) => renderLegendEntry(`${line.tone} ${line.style ?? ''}`, line.name)),
      p.band && renderLegendEntry(`${p.band.tone} fill`, p.band.name),
      [...new Map(marks.map((mark) => [mark.name, mark.tone]))].map(([name, tone]) => renderLegendEntry(`${tone} dot`, name)),
      p.limit && p.limit.y > p.y.top && h('span', {}, `${p.limit.name}, off scale`)));
}

/**
 * An entry of a legend.
 * @param {string} classes @param {Child} name
 */
export const renderLegendEntry = (classes, name) => h('span', {}, h('i', { class: classes }), name);

/** @param {number} n */
const round = (n) => Math.round(n * 100) / 100;

/** @param {Point[]} points @returns {Point[][]} */
function splitSegments(points) {
  /** @type {Point[][]} */
  const segments = [[]];
  for (const point of points) {
    if (point[1] === null) segments.push([]);
    else segments[segments.length - 1].push(point);
  }
  return segments.filter((segment) => segment.length);
}

/**
 * A single point is drawn as a dot.
 * @param {Point[]} points
 */
const buildPath = (points, steps = false) =>
  points.map(([x, y], i) => (i === 0 ? `M${x} ${y}h0` : steps ? `V${y}H${x}` : `L${x} ${y}`)).join('');

/** @param {Line} line @param {Point[]} points */
function renderLine({ tone, style }, points) {
  const segments = splitSegments(points);
  return h('g', { class: tone },
    style === 'area' && h('path.area', { d: segments.map((s) => `${buildPath(s)}V100H${s[0][0]}Z`).join('') }),
    h('path.line', { class: style === 'dashed' && style, d: segments.map((s) => buildPath(s, style === 'steps')).join('') }));
}

/** @param {string} label */
function createCursorHandlers(label) {
  /** @param {number} [at] */
  const move = (at) => {
    cursor = at === undefined ? undefined : { label, at: Math.max(0, Math.min(at, 1)) };
    redraw();
  };
  /** @param {PointerEvent & {currentTarget: Element}} event */
  const point = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    move((event.clientX - box.left) / box.width);
  };
  return {
    onpointerdown: point,
    onpointermove: point,
    onpointerleave: (/** @type {PointerEvent} */ event) => event.pointerType === 'touch' || move(),
    onblur: () => move(),
    onkeydown: (/** @type {KeyboardEvent} */ event) => {
      const step = { ArrowLeft: -0.02, ArrowRight: 0.02 }[event.key];
      if (step) move((cursor?.label === label ? cursor.at : 0.5) + step);
    },
  };
}

/** @param {Plot} p @param {number} at */
function renderReadout(p, at) {
  const span = p.x.to - p.x.from;
  const x = p.x.from + at * span;
  const rows = p.lines.filter((line) => !line.hideInReadout && line.points.length).map((line) => {
    const [nearest, y] = line.points.reduce((a, b) => (Math.abs(b[0] - x) < Math.abs(a[0] - x) ? b : a));
    const value = y === null || Math.abs(nearest - x) > span / 30 ? NONE : (line.right && p.right ? p.right : p.y).format(y);
    return h('div', {}, renderLegendEntry(line.tone, line.name), h('strong', {}, value));
  });
  return h('div.cursor', { '--x': round(100 * at) },
    h('div.readout.legend', { class: at > 0.5 && 'flipped' }, h('div', {}, p.x.format(x)), rows));
}
