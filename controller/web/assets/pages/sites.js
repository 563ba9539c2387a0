// The federation, and below it the overlay among this site's agents.

import { renderMap } from '../charts/map.js';
import { renderLegendEntry } from '../charts/plot.js';
import { h } from '../lib/dom.js';
import { useFeed } from '../lib/feeds.js';
import { NONE, formatAmount, capitalize, formatCount, formatDuration, formatNumber, formatPercent } from '../lib/format.js';
import { parseRoute } from '../lib/route.js';
import { renderSiteAction } from '../parts/actions.js';
import { renderPlaceholder, renderBadge, renderCard, renderChoice, renderEmpty, renderHeading, renderNotice,
  renderTable } from '../parts/widgets.js';

/** @import {Member, SharedPool, Site, Sites} from '../lib/types.js' */
/** @import {PageContext} from '../parts/shell.js' */

const MAX_MAP_MEMBERS = 16;
const MAX_TABLE_MEMBERS = 25;

/** @param {PageContext} context */
export function renderSitesPage({ operator }) {
  const feed = useFeed('sites', {}, 2);
  const view = feed.data;
  if (!view) return [renderHeading('Sites', ''), renderPlaceholder(feed)];
  if (!view.federated) return [renderHeading('Sites', `${view.self} is standalone: its config has no federation.`),
    renderOverlayCard()];
  const sites = view.sites ?? [];
  return [
    renderHeading('Sites', `${formatCount(sites.length, 'site')}, as ${view.self} sees them. ${view.manager ? `The elected manager, ${view.manager}, plans the shares.` : 'No manager is reachable.'}`),
    h('div.notices', {}, view.problems?.map((problem) => renderNotice('bad', `${capitalize(problem)}.`))),
    renderSiteMap(view),
    renderCard('Members', '', renderTable(['Site', 'State', 'Role', 'Address', 'Route', 'Round trip', ''], sites.map((site) => [
      h('strong', {}, site.name), renderBadge(getSiteState(site)),
      site.name === view.manager ? 'manager' : site.witness ? 'witness' : site.voter ? 'voter' : 'member', site.address ?? NONE,
      site.name === view.self ? 'this site' : (site.path?.join(' → ') ?? NONE),
      site.name !== view.self && site.reachable ? formatAmount('latency', site.round_trip_ms) : NONE,
      operator && !site.witness && h('div.actions', {}, renderSiteAction(site)),
    ]))),
    renderCard('Shared pools', '', view.pools?.length
      ? renderTable(['Pool', 'Site', 'Instances', 'Demand', 'Capacity', 'Next failure', 'Sends'],
        view.pools.map(buildSharedPoolRow)) : renderEmpty('No pool is shared.')),
    renderOverlayCard(),
  ];
}

/** @param {Site} site */
const getSiteState = (site) => (!site.reachable ? 'unreachable' : site.evacuated ? 'evacuated' : 'reachable');

/** @param {SharedPool} p */
const buildSharedPoolRow = (p) => [
  h('strong', {}, p.pool), p.site, formatNumber(p.instances), `${formatNumber(Math.round(p.demand))} req/s`,
  `${p.untested ? 'at least ' : ''}${formatNumber(Math.round(p.capacity))} req/s${p.worn ? ', limited by aging' : ''}`,
  p.life_seconds ? formatDuration(p.life_seconds) : NONE,
  (Object.entries(p.shares ?? {}).map(([to, share]) => `${formatPercent(share)} to ${to}`).join(', ') ||
    'nothing') + (p.pinned ? ' (pinned)' : ''),
];

/** @param {Sites} view */
function renderSiteMap({ sites, links, pools, manager }) {
  const names = [...new Set(pools?.map((p) => p.pool))].sort();
  const name = parseRoute().params.pool ?? names[0];
  const shown = (pools ?? []).filter((p) => p.pool === name);
  const nodes = (sites ?? []).map((site) => {
    const pool = shown.find((p) => p.site === site.name);
    const localShare = Object.values(pool?.shares ?? {}).reduce((rest, share) => rest - share, 1);
    const lines = pool ? [formatCount(pool.instances, 'instance'), `${formatNumber(Math.round(pool.demand))} req/s`,
      `keeps ${formatPercent(Math.max(Math.round(100 * localShare) / 100, 0))}`] : [];
    return { name: site.name, tone: `is-${getSiteState(site)}`, flag: site.name === manager ? 'Manager' : undefined,
      lines: getSiteState(site) === 'reachable' ? lines : [getSiteState(site), ...lines.slice(0, 1)] };
  });
  const flows = shown.flatMap((p) =>
    Object.entries(p.shares ?? {}).map(([to, share]) => ({ from: p.site, to, share, label: `${formatPercent(share)} → ${to}` })));
  return renderCard(name ? `Traffic of ${name}` : 'Map',
    names.length > 1 && renderChoice('Pool', 'pool', names.map((pool, i) => [i ? pool : '', pool])),
    renderMap('The sites and their links. The tables below have the same data.', nodes,
      (links ?? []).map((link) => ({ ...link, label: formatAmount('latency', link.round_trip_ms) })), flows),
    h('div.legend.body', {}, renderLegendEntry('grey', 'Link, with its round trip'),
      renderLegendEntry('teal dashed', 'Share of a site’s requests that another serves')));
}

/** @param {Member} member */
const getMemberProblem = (member) =>
  (!member.path ? 'unreachable' : member.relayed ? 'relayed' : member.avoided ? 'avoided' : '');

function renderOverlayCard() {
  const overlay = useFeed('overlay', {}, 5).data;
  if (!overlay?.members?.length) return undefined;
  const { members } = overlay;
  const links = overlay.links ?? [];
  const degradedMembers = members.filter(getMemberProblem);
  return renderCard('This site’s overlay',
    `${formatCount(members.length, 'member')} · ${formatCount(links.length, 'link')} · ${formatNumber(degradedMembers.length)} unreachable, relayed or avoided`,
    members.length <= MAX_MAP_MEMBERS && renderMap('The agents and their links',
      members.map((member) => ({ name: member.name, tone: `is-${getMemberProblem(member) || 'reachable'}`,
        lines: [getMemberProblem(member) || member.address] })),
      links.map((link) => ({ ...link, label: formatAmount('latency', link.delay_ms) }))),
    degradedMembers.length > 0 && renderTable(['Agent', 'State', 'Route'],
      degradedMembers.slice(0, MAX_TABLE_MEMBERS).map((member) =>
        [member.name, renderBadge(getMemberProblem(member)), member.path?.join(' → ') ?? NONE])));
}
