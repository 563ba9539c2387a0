// The overview of the whole site.

import { renderForecastChart, useInstanceHistory } from '../charts/forecast.js';
import { renderLatencyChart } from '../charts/trend.js';
import { h } from '../lib/dom.js';
import { useFeed } from '../lib/feeds.js';
import { RESOURCES, formatCount, formatDuration, formatNumber } from '../lib/format.js';
import { findLimitingResource } from '../lib/instances.js';
import { buildLink } from '../lib/route.js';
import { renderRecentEvents } from '../parts/events.js';
import { SUMMARY_ROW_COUNT, renderInstanceSummary } from '../parts/instances.js';
import { formatLeak, renderReleaseNotice } from '../parts/leaks.js';
import { findNextToFail, renderPoolNotices, renderPoolStats } from '../parts/pools.js';
import { renderPlaceholder, renderCard, renderEmpty, renderHeading, renderInstanceLink,
  renderPoolLink } from '../parts/widgets.js';

/** @import {LeakReport, Pool} from '../lib/types.js' */
/** @import {PageContext} from '../parts/shell.js' */

let featuredInstanceId = '';

/** @param {PageContext} context */
export function renderOverviewPage(context) {
  const { site, pools } = context.status;
  const reports = useFeed('leaks', {}, 5).data?.pools ?? [];
  return [
    renderHeading(site, `${formatCount(pools.length, 'pool')} with ${formatCount(pools.reduce((n, pool) => n + pool.instances.length, 0), 'instance')}`),
    h('div.notices', {}, pools.map((pool) => renderPoolNotices(pool, context)),
      reports.filter((r) => r.release?.verdict === 'worse').map(renderReleaseNotice)),
    pools.length ? renderPoolStats(pools)
      : renderEmpty('This site has no pools. Add one to the controller’s config, and reload it.'),
    renderFeaturedInstance(context),
    h('div.stack', {}, pools.map((pool) => renderPoolCard(pool, reports.find((r) => r.pool === pool.name), context))),
    renderRecentEvents('', 8),
  ];
}

/**
 * Keeps the same instance while its time to failure is under 3 times the minimum, so that the chart is stable.
 * @param {Pool[]} pools
 */
function selectFeaturedInstance(pools) {
  const instances = pools.flatMap((pool) => pool.instances);
  const [current, next] = [instances.find((inst) => inst.id === featuredInstanceId), findNextToFail(pools)];
  const keepCurrent = current && (!next?.remaining || (current.remaining?.seconds ?? Infinity) < 3 * next.remaining.seconds);
  const chosen = keepCurrent ? current : (next ?? instances.find((inst) => inst.state === 'active'));
  featuredInstanceId = chosen?.id ?? '';
  return chosen;
}

/** @param {PageContext} context */
function renderFeaturedInstance({ status: { pools }, now }) {
  const managedPools = pools.filter((p) => p.mode !== 'observe');
  const inst = selectFeaturedInstance(managedPools.length ? managedPools : pools);
  const pool = inst && pools.find((p) => p.instances.includes(inst));
  if (!inst || !pool) return undefined;
  const { explained, instanceHistory } = useInstanceHistory(inst.id);
  const trends = useFeed('trends', { pool: pool.name }, 2);
  const resource = findLimitingResource(inst);
  return h('div.columns.spotlight', {},
    renderCard([`${RESOURCES[resource]} of `, renderInstanceLink(inst.id)],
      inst.remaining && `${formatDuration(inst.remaining.seconds)} left, and at least ${formatDuration(inst.remaining.lower_seconds)}`, instanceHistory ? renderForecastChart(instanceHistory, resource, now) : renderPlaceholder(explained)),
    renderCard(['Latency of ', renderPoolLink(pool.name)], '',
      trends.data ? renderLatencyChart(pool, trends.data.pools[0], now) : renderPlaceholder(trends)));
}

/** @param {Pool} pool @param {LeakReport|undefined} report @param {PageContext} context */
function renderPoolCard(pool, report, context) {
  const leak = report?.leaks[0];
  return renderCard([renderPoolLink(pool.name), h('span.tag', {}, pool.mode)],
    [
      leak && h('a.tag.warn', { href: buildLink('leaks') }, formatLeak(leak)),
      h('span', { class: pool.serving < pool.wanted && 'bad' },
        `${formatNumber(pool.serving)} of ${formatNumber(pool.wanted)} serving`),
      h('span', {}, `${formatNumber(Math.round(pool.requests_per_second))} req/s`),
      h('span', {}, formatCount(pool.rejuvenations, 'rejuvenation')),
      pool.crashes > 0 && h('span.bad', {}, formatCount(pool.crashes, 'crash', 'crashes')),
    ],
    renderInstanceSummary(pool, context),
    pool.instances.length > SUMMARY_ROW_COUNT &&
      h('footer', {}, h('a', { href: buildLink('pool', { name: pool.name }) },
        `All ${formatCount(pool.instances.length, 'instance')}`)));
}
