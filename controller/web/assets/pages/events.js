import { h } from '../lib/dom.js';
import { useEvents } from '../lib/feeds.js';
import { formatCount } from '../lib/format.js';
import { updateRouteParams, parseRoute } from '../lib/route.js';
import { renderEventList } from '../parts/events.js';
import { renderPlaceholder, renderCard, renderChoice, renderHeading, renderSearchBox } from '../parts/widgets.js';

const PAGE_SIZE = 100;
// A search, or a step past the first page, fetches as many as the API gives at once.
const MAX_EVENT_COUNT = 10_000;

export function renderEventsPage() {
  const { target, show = '', q = '', from: requestedOffset } = parseRoute().params;
  const from = Math.max(Number(requestedOffset) || 0, 0);
  const words = q.toLowerCase().split(/\s+/).filter(Boolean);
  const warnings = show === 'warnings';
  const feed = useEvents({ target, warnings, kind: warnings ? '' : show,
    limit: from || words.length ? MAX_EVENT_COUNT : PAGE_SIZE + 1 });
  const found = (feed.data?.events ?? []).filter(({ kind, pool, instance, message, evidence }) =>
    words.every((word) => [kind, pool, instance, message, evidence].join(' ').toLowerCase().includes(word)));
  const end = Math.max(found.length - from, 0);
  return [
    renderHeading('Events', 'Actions and observations, with their reasons.',
      target && h('button', { onclick: () => updateRouteParams({ target: '', from: '' }) }, `Only ${target} ✕`)),
    renderCard('Newest first',
      [renderChoice('Kind', 'show', [['', 'All'], ['warnings', 'Warnings'], ['rejuvenated', 'Rejuvenated'],
        ['crashed', 'Crashed'], ['operator', 'Operator'], ['scaling', 'Scaling']]), renderSearchBox('Search the events')],
      feed.data ? renderEventList(found.slice(Math.max(end - PAGE_SIZE, 0), end)) : renderPlaceholder(feed),
      h('footer', {},
        feed.data?.events.length === MAX_EVENT_COUNT && `Only the latest ${formatCount(MAX_EVENT_COUNT, 'event')} are searched.`,
        h('button', { disabled: from === 0, onclick: () => updateRouteParams({ from: Math.max(from - PAGE_SIZE, 0) }) }, 'Newer'),
        h('button', { disabled: end <= PAGE_SIZE, onclick: () => updateRouteParams({ from: from + PAGE_SIZE }) }, 'Older'))),
  ];
}
