import { useFeed } from '../lib/feeds.js';
import { renderLeakReport } from '../parts/leaks.js';
import { renderPlaceholder, renderCard, renderHeading, renderPoolLink } from '../parts/widgets.js';

export function renderLeaksPage() {
  const feed = useFeed('leaks', {}, 5);
  return [
    renderHeading('Leaks', 'Restarts keep a service available, but do not fix its leaks. These are the measured leak rates.'),
    feed.data ? feed.data.pools.map((report) => renderCard(renderPoolLink(report.pool), '', renderLeakReport(report)))
      : renderPlaceholder(feed),
  ];
}
