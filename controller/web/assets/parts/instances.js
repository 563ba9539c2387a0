// A pool's instances as a table, with a filter and pages when there are many.

import { h } from '../lib/dom.js';
import { NONE, RESOURCES, formatAmount, formatDuration, formatErrorRate, formatNumber, formatElapsed } from '../lib/format.js';
import { CONDITIONS, compareByUrgency, getCondition, formatNote, getUtilization, findLimitingResource,
  getRemainingLowerBound } from '../lib/instances.js';
import { updateRouteParams, parseRoute } from '../lib/route.js';
import { renderInstanceActions } from './actions.js';
import { renderBadge, renderCard, renderChoice, renderEmpty, renderInstanceLink, renderSearchBox } from './widgets.js';

/** @import {Instance, Pool} from '../lib/types.js' */
/** @import {PageContext} from './shell.js' */

/** Up to this many rows are sorted by name, which is stable. More are sorted by urgency. */
export const SUMMARY_ROW_COUNT = 8;
const PAGE_SIZE = 25;
const collator = new Intl.Collator('en', { numeric: true });

/** @type {Record<string, (a: Instance, b: Instance) => number>} */
const COMPARATORS = {
  'Instance': (a, b) => collator.compare(a.id, b.id),
  'State': compareByUrgency,
  'Time left': (a, b) => getRemainingLowerBound(a) - getRemainingLowerBound(b),
  'Use': (a, b) => getUtilization(b.use?.[findLimitingResource(b)]) - getUtilization(a.use?.[findLimitingResource(a)]),
  'Req/s': (a, b) => b.requests_per_second - a.requests_per_second,
  'Latency': (a, b) => (b.use?.latency?.used ?? 0) - (a.use?.latency?.used ?? 0),
  'Errors': (a, b) => (b.error_rate ?? -1) - (a.error_rate ?? -1),
  'Age': (a, b) => (a.born ? a.run.started : Number.MAX_VALUE) - (b.born ? b.run.started : Number.MAX_VALUE),
};

/** @param {Pool} pool */
const getDefaultOrder = (pool) => (pool.instances.length > SUMMARY_ROW_COUNT ? 'State' : 'Instance');

const renderNoInstances = () => renderEmpty('No agent has reported an instance of this pool yet.');

/**
 * The first few, for the overview.
 * @param {Pool} pool @param {PageContext} context
 */
export function renderInstanceSummary(pool, context) {
  return pool.instances.length ? renderInstanceTable(pool,
    pool.instances.toSorted(COMPARATORS[getDefaultOrder(pool)]).slice(0, SUMMARY_ROW_COUNT), context) : renderNoInstances();
}

/** @param {Pool} pool @param {PageContext} context */
export function renderInstanceBrowser(pool, context) {
  const { q = '', state, sort = '', from: requestedOffset } = parseRoute().params;
  const order = Object.hasOwn(COMPARATORS, sort) ? sort : getDefaultOrder(pool);
  const words = q.trim().toLowerCase();
  const found = pool.instances
    .filter((inst) => (!state || getCondition(inst) === state) &&
      (!words || `${inst.id} ${inst.address}`.toLowerCase().includes(words)))
    .sort(COMPARATORS[order]);
  const from = Math.max(0, Math.min(Number(requestedOffset) || 0, Math.floor((found.length - 1) / PAGE_SIZE) * PAGE_SIZE));
  const counts = Map.groupBy(pool.instances, getCondition);
  /** @type {[string, string][]} */
  const states = CONDITIONS.filter((c) => counts.has(c) || c === state).map((c) =>
    [c, `${formatNumber(counts.get(c)?.length ?? 0)} ${c}`]);
  return renderCard('Instances', Boolean(pool.instances.length > SUMMARY_ROW_COUNT || q || state) &&
    [renderChoice('State', 'state', [['', 'All'], ...states]), renderSearchBox('Find an instance')],
    found.length ? renderInstanceTable(pool, found.slice(from, from + PAGE_SIZE), context, order)
      : pool.instances.length ? renderEmpty('No instance matches.') : renderNoInstances(),
    found.length > PAGE_SIZE && h('footer', {},
      `${formatNumber(from + 1)}–${formatNumber(Math.min(from + PAGE_SIZE, found.length))} of ${formatNumber(found.length)}`,
      h('button', { disabled: from === 0, onclick: () => updateRouteParams({ from: from - PAGE_SIZE }) }, 'Previous'),
      h('button', { disabled: from + PAGE_SIZE >= found.length,
        onclick: () => updateRouteParams({ from: from + PAGE_SIZE }) }, 'Next')));
}

/** @param {Pool} pool @param {Instance[]} instances @param {PageContext} context @param {string} [order] Makes the titles buttons that sort. */
function renderInstanceTable(pool, instances, context, order) {
  const titles = Object.keys(COMPARATORS).map((title) => h('th', { scope: 'col', 'aria-sort': title === order && 'other' },
    order ? h('button', { onclick: () => updateRouteParams({ sort: title, from: '' }) }, title) : title));
  return h('div.scroll', {}, h('table.instances', {},
    h('thead', {}, h('tr', {}, titles, context.operator && h('th', { scope: 'col' }, h('span.unseen', {}, 'Actions')))),
    h('tbody', {}, instances.map((inst) => renderRow(pool, inst, context)))));
}

/** @param {Pool} pool @param {Instance} inst @param {PageContext} context */
function renderRow(pool, inst, { now, operator }) {
  return h('tr', { key: inst.id },
    h('th', { scope: 'row' }, renderInstanceLink(inst.id), h('small', {}, formatNote(inst, now) || inst.address)),
    h('td.state', {}, renderBadge(getCondition(inst))),
    h('td.left', {}, remaining(inst, pool.lead_seconds)),
    h('td.use', {}, renderMeter(inst)),
    h('td.minor', {}, inst.use && inst.address ? formatNumber(Math.round(inst.requests_per_second)) : NONE),
    h('td.minor', {}, formatAmount('latency', inst.use?.latency?.used)),
    h('td.minor', { class: inst.failure && 'bad' }, formatErrorRate(inst.error_rate)),
    h('td.minor', {}, inst.born ? formatElapsed(inst.born, now) : NONE),
    operator && h('td.commands', {}, h('div.actions', {}, renderInstanceActions(inst))));
}

/** @param {Instance} inst @param {number} lead */
function remaining({ remaining: left, use }, lead) {
  if (!left) return h('small', {}, use ? 'No failure predicted' : NONE);
  return [h('strong', { class: left.lower_seconds < 2 * lead && 'warn' }, formatDuration(left.seconds)),
    h('small', {}, `at least ${formatDuration(left.lower_seconds)}`)];
}

/** @param {Instance} inst */
function renderMeter(inst) {
  const resource = findLimitingResource(inst);
  const use = inst.use?.[resource];
  if (!use) return NONE;
  const share = Math.min(getUtilization(use), 1);
  return [
    h('div.amount', {}, h('span.detail', {}, RESOURCES[resource]),
      `${formatAmount(resource, use.used)}${use.limit ? ` of ${formatAmount(resource, use.limit)}` : ''}`),
    h('div.meter', { '--share': share.toFixed(3), class: share > 0.9 ? 'bad' : share > 0.75 && 'warn' }),
  ];
}
