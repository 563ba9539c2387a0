// One instance: each resource against its limit, and the reasoning behind the forecast.

import { HISTORY_EVENT_LIMIT, renderForecastChart, useInstanceHistory } from '../charts/forecast.js';
import { h } from '../lib/dom.js';
import { NONE, RESOURCES, formatAmount, capitalize, formatCount, formatDuration, formatErrorRate, formatNumber,
  formatElapsed } from '../lib/format.js';
import { getCondition, formatNote, findLimitingResource } from '../lib/instances.js';
import { parseRoute } from '../lib/route.js';
import { renderInstanceActions } from '../parts/actions.js';
import { renderRecentEvents } from '../parts/events.js';
import { renderLearned } from '../parts/leaks.js';
import { listInstanceNotices } from '../parts/pools.js';
import { renderPlaceholder, renderBadge, renderCard, renderChoice, renderEmpty, renderHeading, renderNotice,
  renderPoolLink, renderStat } from '../parts/widgets.js';

/** @import {InstanceHistory} from '../charts/forecast.js' */
/** @import {View} from '../lib/dom.js' */
/** @import {Explanation, Resource} from '../lib/types.js' */
/** @import {PageContext} from '../parts/shell.js' */

/** @param {PageContext} context */
export function renderInstancePage({ now, operator }) {
  const { id = '', runs } = parseRoute().params;
  const { explained, instanceHistory } = useInstanceHistory(id, runs !== 'live');
  if (!instanceHistory) return [renderHeading(id, ''),
    explained.failure?.status === 404 ? renderEmpty('This site has no such instance now.')
      : renderPlaceholder(explained), renderRecentEvents(id, 15, HISTORY_EVENT_LIMIT)];
  const { instance: inst, pool, decision, learned: phrases } = instanceHistory.explanation;
  const first = findLimitingResource(inst);
  const others = /** @type {Resource[]} */ (Object.keys(RESOURCES)).filter((r) =>
    r !== first && instanceHistory.runs.some((run) => run.used[r]));
  const note = formatNote(inst, now);
  return [
    renderHeading([inst.id, renderBadge(getCondition(inst))],
      ['In ', renderPoolLink(pool), ` · ${[inst.address, inst.type, inst.born && `pid ${inst.run.pid}`].filter(Boolean).join(' · ')}`], operator && renderInstanceActions(inst)),
    h('div.notices', {}, renderNotice(inst.request || !inst.reporting ? 'warn' : 'info',
      [h('strong', {}, decision), note && note !== inst.request?.waiting && ` ${capitalize(note)}.`]),
      listInstanceNotices([inst])),
    renderStats(instanceHistory.explanation, now),
    h('div.tall', {}, renderResourceCard(instanceHistory, first, now,
      renderChoice('Runs shown', 'runs', [['', 'With past runs'], ['live', 'This run']]))),
    h('div.columns.fitted', {}, others.map((resource) => renderResourceCard(instanceHistory, resource, now))),
    renderLearned(phrases),
    renderRecentEvents(id, 15, HISTORY_EVENT_LIMIT),
  ];
}

/** @param {Explanation} explanation @param {number} now */
function renderStats({ instance: inst, lead_seconds: lead }, now) {
  const remaining = inst.remaining;
  return h('dl.stats', {},
    renderStat('Time left', remaining ? formatDuration(remaining.seconds) : NONE,
      remaining ? `at least ${formatDuration(remaining.lower_seconds)} (90% lower bound)` : 'no failure predicted'),
    renderStat('Lead', formatDuration(lead), 'time required for a switchover'),
    renderStat('Requests', [formatNumber(Math.round(inst.requests_per_second)), h('small', {}, ' per second')],
      `${formatNumber(inst.in_flight)} in flight`),
    renderStat('Errors', formatErrorRate(inst.error_rate),
      inst.error_rate === null ? 'no requests in the last 30s' : 'of the last 30s of requests', Boolean(inst.failure) && 'bad'),
    renderStat('Age', inst.born ? formatElapsed(inst.born, now) : NONE, `${formatCount(inst.requests, 'request')} served`),
    renderStat('Health', inst.born ? capitalize(inst.health) : NONE,
      inst.reporting ? 'agent is reporting' : 'agent is not reporting', inst.health === 'unhealthy' && 'bad'));
}

/** @param {InstanceHistory} instanceHistory @param {Resource} resource @param {number} now @param {View} [control] */
function renderResourceCard(instanceHistory, resource, now, control) {
  const resourceForecast = instanceHistory.explanation.courses.find((c) => c.resource === resource);
  const rates = [resourceForecast?.per_second &&
    `+${formatAmount(resource, 3600 * resourceForecast.per_second)} per hour`,
    resourceForecast?.per_request && `${formatAmount(resource, resourceForecast.per_request)} per request`];
  return renderCard(RESOURCES[resource], [rates.filter(Boolean).join(' · '), control],
    renderForecastChart(instanceHistory, resource, now),
    h('p.body.detail', {}, resourceForecast ? `${capitalize(resourceForecast.reason)}.` : 'There is no recent sample.'));
}
