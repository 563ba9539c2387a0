// One pool: its metrics over time, its instances, its leak and its scaler.

import { renderUncertaintyMap, renderLatencyMap, renderCrossSection } from '../charts/surface.js';
import { renderLatencyChart, renderLoadChart } from '../charts/trend.js';
import { h } from '../lib/dom.js';
import { useFeed } from '../lib/feeds.js';
import { formatCount, formatDuration } from '../lib/format.js';
import { parseRoute } from '../lib/route.js';
import { renderPoolActions } from '../parts/actions.js';
import { renderRecentEvents } from '../parts/events.js';
import { renderInstanceBrowser } from '../parts/instances.js';
import { renderLeakReport } from '../parts/leaks.js';
import { renderPoolNotices, renderPoolStats } from '../parts/pools.js';
import { renderPlaceholder, renderCard, renderChoice, renderEmpty, renderHeading } from '../parts/widgets.js';

/** @import {Pool} from '../lib/types.js' */
/** @import {PageContext} from '../parts/shell.js' */

/** @param {PageContext} context */
export function renderPoolPage(context) {
  const { name, span } = parseRoute().params;
  const pool = context.status.pools.find((p) => p.name === name);
  if (!pool) return [renderHeading(name, ''), renderEmpty('This site has no such pool.')];
  const trends = useFeed('trends', { pool: name, seconds: span }, 2);
  const trend = trends.data?.pools[0];
  const leaks = useFeed('leaks', { pool: name }, 5);
  return [
    renderHeading([name, h('span.tag', {}, pool.mode)],
      [pool.listen && `Listens on ${pool.listen}`, `Lead time ${formatDuration(pool.lead_seconds)}`,
        pool.model && `Model: ${pool.model}`].filter(Boolean).join(' · '),
      context.operator && renderPoolActions(pool)),
    h('div.notices', {}, renderPoolNotices(pool, context)),
    renderPoolStats([pool]),
    h('div.columns', {},
      renderCard('Latency against the objective', '',
        trend ? renderLatencyChart(pool, trend, context.now) : renderPlaceholder(trends)),
      renderCard('Instances against load',
        renderChoice('Time shown', 'span', [['', '10 min'], ['7200', '2 h'], ['86400', '24 h']]),
        trend ? renderLoadChart(pool, trend, context.now) : renderPlaceholder(trends))),
    renderInstanceBrowser(pool, context),
    renderScaler(pool),
    renderCard('Leak report', '', leaks.data ? renderLeakReport(leaks.data.pools[0]) : renderPlaceholder(leaks)),
    renderRecentEvents(pool.name, 10),
  ];
}

/** @param {Pool} pool */
function renderScaler(pool) {
  const scaling = useFeed('scaling', { pool: pool.name }, 5).data;
  if (!scaling) return undefined;
  const { decision, surface, objective_ms: objective } = scaling;
  return renderCard('Scaling', `${scaling.policy} policy · ${scaling.model} model · ${scaling.min} to ${scaling.max} instances`,
    h('p.body', {}, h('strong', {},
      `${scaling.observe_only ? 'Observe only; the target would be' : 'The target is'} ${formatCount(decision.wanted, 'instance')}`), decision.reason && `: ${decision.reason}`, '.'),
    surface ? h('div.columns.thirds', {},
      h('div', {}, h('h3', {}, `Latency by load and instances${surface.type ? ` of type ${surface.type}` : ''}`),
        renderLatencyMap(surface, pool, objective)),
      h('div', {}, h('h3', {}, 'Uncertainty'), renderUncertaintyMap(surface, pool)),
      h('div', {}, h('h3', {}, 'At the current size'), renderCrossSection(surface, pool, objective)))
      : renderEmpty('The model appears once the pool has been measured under load.'));
}
