// Summary statistics and notices for a pool or the whole site.

import { h } from '../lib/dom.js';
import { NONE, RESOURCES, formatAmount, formatCount, formatDuration, formatErrorRate, formatNumber,
  formatTimeUntil } from '../lib/format.js';
import { countPendingApprovals, getCondition, getRemainingLowerBound } from '../lib/instances.js';
import { buildLink } from '../lib/route.js';
import { renderApproveButton } from './actions.js';
import { renderInstanceLink, renderNotice, renderPoolLink, renderStat } from './widgets.js';

/** @import {Instance, Pause, Pool} from '../lib/types.js' */
/** @import {PageContext} from './shell.js' */

/** @param {Pool[]} pools @returns {Instance|undefined} */
export function findNextToFail(pools) {
  const agingInstances = pools.flatMap((pool) => pool.instances).filter((inst) =>
    inst.remaining && (inst.state === 'active' || inst.state === 'standby'));
  return agingInstances.reduce((a, b) => (getRemainingLowerBound(b) < getRemainingLowerBound(a) ? b : a), agingInstances[0]);
}

/** @param {Pool[]} pools */
export function renderPoolStats(pools) {
  /** @param {(pool: Pool) => number} getValue */
  const sum = (getValue) => pools.reduce((total, pool) => total + getValue(pool), 0);
  const [serving, wanted, rate, crashes] = [sum((p) => p.serving), sum((p) => p.wanted),
    sum((p) => p.requests_per_second), sum((p) => p.crashes)];
  const latency = rate ? sum((p) => p.requests_per_second * (p.latency_ms ?? 0)) / rate : null;
  const slow = pools.filter((p) => (p.latency_ms ?? 0) > (p.objective_ms ?? Infinity));
  const objective = pools.length === 1 ? pools[0].objective_ms : undefined;
  const next = findNextToFail(pools);
  const errorRates = pools.flatMap((p) => p.error_rate ?? []);
  const errorRate = errorRates.length ? Math.max(...errorRates) : null;
  return h('dl.stats', {},
    renderStat('Serving', [formatNumber(serving), h('small', {}, ` of ${formatNumber(wanted)}`)],
      `${formatNumber(sum((p) => p.instances.filter((i) => getCondition(i) === 'standby').length))} on standby`,
      pools.some((p) => p.serving < p.wanted) && 'bad'),
    renderStat('Requests', [formatNumber(Math.round(rate)), h('small', {}, ' per second')],
      `${formatNumber(sum((p) => p.failed))} of ${formatNumber(sum((p) => p.requests))} failed`),
    renderStat('Errors', formatErrorRate(errorRate),
      errorRate === null ? 'no requests in the last 30s'
        : `of the last 30s${pools.length > 1 ? ', in the worst pool' : ' of requests'}`,
      (errorRate ?? 0) >= 0.05 && 'bad'),
    renderStat('Latency', formatAmount('latency', latency),
      objective ? `the objective is ${formatAmount('latency', objective)}`
        : slow.length ? `${formatCount(slow.length, 'pool')} over the objective` : 'the mean of all requests',
      slow.length > 0 && 'bad'),
    renderStat('Next failure', next?.remaining ? formatDuration(next.remaining.seconds) : NONE,
      next?.remaining ? `${next.id}, by ${RESOURCES[next.remaining.cause].toLowerCase()}` : 'none predicted'),
    renderStat('Rejuvenations', formatNumber(sum((p) => p.rejuvenations)),
      h('span', { class: crashes > 0 && 'bad' }, formatCount(crashes, 'crash', 'crashes'))));
}

const MAX_NOTICE_COUNT = 5;

/**
 * Each distinct notice once, with the instances that have it.
 * @param {Instance[]} instances
 */
export function listInstanceNotices(instances) {
  const byMessage = Map.groupBy(instances.flatMap(({ id, notices = [] }) =>
    notices.map(({ message }) => ({ id, message }))), ({ message }) => message);
  return [...byMessage].map(([message, found]) =>
    renderNotice('warn', [renderInstanceLink(found[0].id),
      found.length > 1 && ` and ${formatNumber(found.length - 1)} more`, `: ${message}.`]));
}

/** @param {Pool} pool @param {PageContext} context */
export function renderPoolNotices(pool, { now, operator }) {
  const { name, instances } = pool;
  /** @param {'warn'|'info'} tone @param {string} what @param {Pause} [pause] */
  const renderPauseNotice = (tone, what, pause) =>
    pause && renderNotice(tone, [renderPoolLink(name),
      ` is ${what} for ${formatTimeUntil(pause.until, now)}${pause.reason ? `: ${pause.reason}` : ''}.`]);
  /** @param {string} state */
  const renderConditionNotice = (state) => {
    const n = instances.filter((inst) => getCondition(inst) === state).length;
    return n > 0 && renderNotice('bad',
      [renderPoolLink(name), ' has ',
        h('a', { href: buildLink('pool', { name, state }) }, formatCount(n, `${state} instance`)), '.']);
  };
  const due = countPendingApprovals(pool);
  return [
    ...(pool.problems ?? []).map((problem) => renderNotice('bad', [renderPoolLink(name), `: ${problem}.`])),
    renderConditionNotice('unhealthy'),
    renderConditionNotice('silent'),
    ...listInstanceNotices(instances).slice(0, MAX_NOTICE_COUNT),
    due > 0 && renderNotice('warn',
      [renderPoolLink(name), ` has ${formatCount(due, 'rejuvenation')} waiting for approval.`],
      operator && renderApproveButton(name)),
    renderPauseNotice('warn', 'backing off', pool.backoff),
    renderPauseNotice('info', 'on hold', pool.hold),
    renderPauseNotice('info', 'scaled by an operator', pool.overridden_until ? { until: pool.overridden_until } : undefined),
  ];
}
