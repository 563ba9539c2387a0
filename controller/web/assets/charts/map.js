// Sites, or a site's agents, on a ring, with their links and the traffic between them.

import { h } from '../lib/dom.js';

/**
 * @typedef {{name: string, tone: string, lines: string[], flag?: string}} MapNode
 * @typedef {{from: string, to: string, label?: string}} Link
 * @typedef {{from: string, to: string, label: string, share: number}} Flow
 * @typedef {{x: number, y: number}} Position In percent of the map's size.
 */

// With more nodes than this, only their names are shown.
const MAX_DETAILED_NODES = 6;

/** @param {Position} a @param {Position} b @param {number} t @returns {Position} */
const interpolate = (a, b, t) => ({ x: a.x + (b.x - a.x) * t, y: a.y + (b.y - a.y) * t });

/** @param {Position} at */
const toPositionProps = ({ x, y }) => ({ '--x': x.toFixed(1), '--y': y.toFixed(1) });

/** @param {number} i @param {number} n @returns {Position} */
function computeRingPosition(i, n) {
  if (n <= 2) return { x: n === 1 ? 50 : 18 + 64 * i, y: 50 };
  const angle = (2 * Math.PI * i) / n;
  const bottom = Math.cos((Math.PI * (n % 2)) / n);
  return { x: 50 + 37 * Math.sin(angle), y: 15 + (70 * (1 - Math.cos(angle))) / (1 + bottom) };
}

/** @param {string} label @param {MapNode[]} nodes @param {Link[]} links @param {Flow[]} [flows] */
export function renderMap(label, nodes, links, flows = []) {
  const showDetails = nodes.length <= MAX_DETAILED_NODES;
  const at = new Map(nodes.map(({ name }, i) => [name, computeRingPosition(i, nodes.length)]));
  /** @template {Link} L @param {L[]} edges */
  const locateEdges = (edges) => edges.flatMap((edge) => {
    const [a, b] = [at.get(edge.from), at.get(edge.to)];
    return a && b ? [{ ...edge, a, b }] : [];
  });
  // A flow curves to its left, to avoid the link and the reverse flow.
  const curvedFlows = locateEdges(flows).map((flow) => {
    const { a, b } = flow;
    const middle = interpolate(a, b, 0.5);
    const bend = { x: middle.x + 0.22 * (b.y - a.y), y: middle.y - 0.34 * (b.x - a.x) };
    return { ...flow, bend, top: interpolate(middle, bend, 0.5) };
  });
  return h('div.map', { role: 'img', 'aria-label': label, class: !showDetails && 'crowded' },
    h('svg', { viewBox: '0 0 100 100', preserveAspectRatio: 'none' },
      h('path.link', { d: locateEdges(links).map(({ a, b }) => `M${a.x} ${a.y}L${b.x} ${b.y}`).join('') }),
      curvedFlows.map(({ a, b, bend, share }) =>
        h('path.flow', { d: `M${a.x} ${a.y}Q${bend.x} ${bend.y} ${b.x} ${b.y}`, 'stroke-width': (2.5 + 5 * share).toFixed(1) }))),
    showDetails && locateEdges(links).map(({ a, b, label: text }) =>
      h('span.delay', toPositionProps(interpolate(a, b, nodes.length > 3 ? 0.4 : 0.5)), text)),
    curvedFlows.map(({ top, label: text }) => h('span.share', toPositionProps(top), text)),
    nodes.map(({ name, tone, lines, flag }, i) =>
      h('div.place', { class: tone, ...toPositionProps(computeRingPosition(i, nodes.length)) },
      flag && h('span.flag', {}, flag), h('strong', {}, name), showDetails && lines.map((line) => h('small', {}, line)))));
}
