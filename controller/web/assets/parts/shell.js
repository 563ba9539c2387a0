// The layout common to every page: navigation and connection status.

import { h } from '../lib/dom.js';
import { useFeed } from '../lib/feeds.js';
import { capitalize, formatDuration, formatTimestamp } from '../lib/format.js';
import { buildLink, parseRoute } from '../lib/route.js';
import { signOut } from '../lib/session.js';
import { getOppositeTheme, switchTheme } from '../lib/theme.js';
import { renderCommandDialog, renderToast } from './command.js';
import { renderEmpty } from './widgets.js';

/** @import {Child} from '../lib/dom.js' */
/** @import {Feed} from '../lib/feeds.js' */
/** @import {Status} from '../lib/types.js' */
/** @typedef {{status: Status, now: number, operator: boolean}} PageContext The input of every page. `now` is the controller's time. */

const STALE_AFTER_MS = 5000;
const TABS = [['', 'Pools'], ['leaks', 'Leaks'], ['sites', 'Sites'], ['events', 'Events']];

/** @param {Feed<Status>} feed @param {(context: PageContext) => Child} page */
export function renderShell(feed, page) {
  const status = feed.data;
  const role = useFeed('role', {}, 60).data?.role;
  const stale = Boolean(feed.failure) || Date.now() - (feed.requestedAt ?? Infinity) > STALE_AFTER_MS;
  const { page: name, params } = parseRoute();
  const tab = TABS.some(([path]) => path === name) ? name : '';
  return h('div.shell', { key: 'shell', 'data-link': stale ? 'stale' : status ? 'live' : 'connecting' },
    h('button.skip', { onclick: () => document.querySelector('main')?.focus() }, 'Skip to the content'),
    h('header.bar', {}, h('div.inner', {},
      h('a.brand', { href: buildLink('') }, h('img', { src: 'assets/icon.svg', alt: '', width: 26, height: 26 }), 'Panacea'),
      h('nav', { 'aria-label': 'Pages' },
        TABS.map(([path, label]) => h('a', { href: buildLink(path), 'aria-current': path === tab && 'page' }, label))),
      h('div.tools', {},
        h('span.pulse', {}, stale ? 'Stale' : status ? 'Live' : 'Connecting'),
        role && h('span.tag.role', {}, capitalize(role)),
        h('button.quiet.theme', { onclick: switchTheme, 'aria-label': `Use the ${getOppositeTheme()} theme`,
          title: `Use the ${getOppositeTheme()} theme` }),
        h('button.quiet', { onclick: () => signOut() }, 'Sign out')))),
    h('div.outage', {}, stale && renderOutage(feed)),
    h('main.inner', { tabindex: -1 },
      h('div.page', { key: [name, params.name, params.id].join() },
        status ? page({ status, now: Date.parse(status.time), operator: role === 'operator' })
          : !stale && renderEmpty('Loading…'))),
    h('footer.inner', {}, status && `Site ${status.site} · Panacea ${status.version}`),
    renderToast(),
    renderCommandDialog());
}

/** @param {Feed<Status>} feed */
function renderOutage({ data, receivedAt, failure }) {
  return h('p', {},
    h('strong', { role: 'alert' }, failure?.status ? `The controller returned an error: ${failure.message}. `
      : 'The controller cannot be reached. '),
    data && receivedAt && `What you see is stale: it is from ${formatTimestamp(receivedAt)}, ${formatDuration((Date.now() - receivedAt) / 1000)} ago. `,
    'Retrying…');
}
