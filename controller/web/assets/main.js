// Renders the page for the current route, whenever the route or the data change.

import { patch, sanitizeText } from './lib/dom.js';
import { deleteUnusedFeeds, useFeed, refreshDue } from './lib/feeds.js';
import { parseRoute } from './lib/route.js';
import { session, consumeURLToken } from './lib/session.js';
import { getTheme } from './lib/theme.js';
import { renderEventsPage } from './pages/events.js';
import { renderInstancePage } from './pages/instance.js';
import { renderLeaksPage } from './pages/leaks.js';
import { renderOverviewPage } from './pages/overview.js';
import { renderPoolPage } from './pages/pool.js';
import { renderSignInPage } from './pages/signin.js';
import { renderSitesPage } from './pages/sites.js';
import { renderShell } from './parts/shell.js';

const PAGES = new Map(Object.entries({ pool: renderPoolPage, instance: renderInstancePage, leaks: renderLeaksPage,
  sites: renderSitesPage, events: renderEventsPage }));
const app = /** @type {HTMLElement} */ (document.getElementById('app'));

function render() {
  const startTime = performance.now();
  document.documentElement.dataset.theme = getTheme();
  const status = session.token ? useFeed('status') : undefined;
  const focused = document.activeElement;
  patch(app, [status ? renderShell(status, PAGES.get(parseRoute().page) ?? renderOverviewPage) : renderSignInPage()]);
  // A row that is moved loses the focus.
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
  document.title = sanitizeText([document.querySelector('h1')?.textContent, 'Panacea'].filter(Boolean).join(' · '));
  deleteUnusedFeeds();
  refreshDue();
  performance.clearMeasures();
  performance.measure('draw', { start: startTime });
}

let frame = 0;
function scheduleRender() {
  cancelAnimationFrame(frame);
  frame = requestAnimationFrame(render);
}

addEventListener('redraw', scheduleRender);
addEventListener('hashchange', () => {
  consumeURLToken();
  render();
  scrollTo(0, 0);
  document.querySelector('main')?.focus({ preventScroll: true });
});
addEventListener('keydown', (event) => {
  const search = document.querySelector('input[type=search]');
  if (event.key === '/' && search instanceof HTMLElement && !(event.target instanceof HTMLInputElement)) {
    event.preventDefault();
    search.focus();
  }
});
setInterval(refreshDue, 100);
// A periodic render shows the stale state when no response arrives.
setInterval(scheduleRender, 1000);
consumeURLToken();
render();
