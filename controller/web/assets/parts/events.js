// Events as a list, newest first.

import { h } from '../lib/dom.js';
import { useEvents } from '../lib/feeds.js';
import { formatTimestamp } from '../lib/format.js';
import { buildLink } from '../lib/route.js';
import { renderPlaceholder, renderCard, renderEmpty, renderInstanceLink, renderPoolLink } from './widgets.js';

/** @import {LogEvent} from '../lib/types.js' */

/** @param {LogEvent[]} events Oldest first. */
export function renderEventList(events) {
  if (!events.length) return renderEmpty('No events.');
  return h('ol.events', {}, events.toReversed().map((event) =>
    h('li', { key: event.seq, class: event.warning ? 'warning' : `kind-${event.kind}` },
    h('time', { datetime: event.time, title: event.time }, formatTimestamp(Date.parse(event.time))),
    h('span.kind', {}, event.kind, event.warning && h('span.unseen', {}, ', a warning')),
    h('span.subject', {}, event.instance ? renderInstanceLink(event.instance) : event.pool && renderPoolLink(event.pool)),
    h('div.message', {}, event.message, event.evidence && renderEvidence(event.evidence, event.instance)))));
}

/**
 * The command is for pasting into a shell, so it is offered only for a directory that needs no quoting.
 * @param {string} directory @param {string} [instance]
 */
function renderEvidence(directory, instance = '') {
  const [agent] = instance.split('/');
  const [how, text] = /^[\w/.-]+$/.test(directory) ? ['; to fetch it: ', `scp -r root@${agent}:${directory} .`]
    : [', in ', directory];
  return h('small.evidence', {}, `Evidence is on ${agent}${how}`, h('code', {}, text));
}

/** @param {string} target A pool or an instance, or '' for the site. @param {number} shownCount @param {number} [limit] How many to fetch, to share them with a chart. */
export function renderRecentEvents(target, shownCount, limit = shownCount) {
  const feed = useEvents({ target, limit });
  return renderCard('Recent events', h('a', { href: buildLink('events', { target }) }, 'All events'),
    feed.data ? renderEventList(feed.data.events.slice(-shownCount)) : renderPlaceholder(feed));
}
