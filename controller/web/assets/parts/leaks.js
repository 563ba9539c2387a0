// A pool's leak report, which its restarts would otherwise hide.

import { h } from '../lib/dom.js';
import { NONE, RESOURCES, formatAmount, capitalize, formatCount, formatDuration, formatTimestamp,
  formatNumber } from '../lib/format.js';
import { renderEmpty, renderNotice, renderStat, renderTable } from './widgets.js';

/** @import {Leak, LeakReport} from '../lib/types.js' */

/** @type {Record<string, string>} */
const VERDICTS = { worse: 'increased the leak rate', better: 'reduced the leak rate', unchanged: 'did not change the leak rate' };

/** @param {Leak} leak */
export const formatLeak = (leak) => `${RESOURCES[leak.resource]} grows by ${formatAmount(leak.resource, leak.per_hour)} per hour`;

/** @param {LeakReport} report */
export const renderReleaseNotice = ({ pool, release }) => release && renderNotice(release.verdict === 'worse' ? 'warn' : 'info',
  [h('strong', {}, `A change to ${pool} around ${formatTimestamp(Date.parse(release.since))} ${VERDICTS[release.verdict]}: `), `${release.detail}.`]);

/** @param {Leak} leak */
const buildLeakRow = ({ resource, per_hour, per_request, limit_share_per_hour: share }) => [
  h('strong', {}, RESOURCES[resource]), h('strong.warn', {}, formatAmount(resource, per_hour)),
  formatAmount(resource, per_request), share ? formatDuration(3600 / share) : NONE,
];

/** @param {LeakReport} report */
export function renderLeakReport(report) {
  const period = `over ${formatDuration(report.counted_seconds)}`;
  const runs = formatCount(report.runs, 'run');
  return h('div.body', {},
    renderReleaseNotice(report),
    h('div.leaks', {},
      report.leaks.length ? renderTable([`Leak in ${runs}`, 'Per hour', 'Per request', 'Reaches its limit in'],
        report.leaks.map(buildLeakRow))
        : renderEmpty(report.runs ? `No leak detected in ${runs}.` : 'No run is long enough yet to measure a leak.'),
      h('dl', {},
        renderStat('Rejuvenations per day', formatNumber(report.rejuvenations_per_day), period),
        renderStat('Crashes per day', formatNumber(report.crashes_per_day), period, report.crashes_per_day > 0 && 'bad'))),
    renderLearned(report.learned));
}

/** @param {string[]} [phrases] */
export const renderLearned = (phrases = []) =>
  phrases.length > 0 && h('p.detail', {}, h('strong', {}, 'Learned from past runs. '),
    phrases.map((phrase) => `${capitalize(phrase)}. `));
