// UI components shared by the pages.

import { h } from '../lib/dom.js';
import { capitalize } from '../lib/format.js';
import { updateRouteParams, buildLink, parseRoute } from '../lib/route.js';

/** @import {Child} from '../lib/dom.js' */
/** @import {Feed} from '../lib/feeds.js' */

/** @param {Child} title @param {Child} detail @param {Child} [actions] */
export const renderHeading = (title, detail, actions) =>
  h('div.heading', {}, h('div', {}, h('h1', {}, title), h('p.detail', {}, detail)), h('div.actions', {}, actions));

/** @param {Child} title @param {Child} aside @param {Child[]} body */
export const renderCard = (title, aside, ...body) =>
  h('section.card', {}, h('header', {}, h('h2', {}, title), h('div.aside', {}, aside)), ...body);

/** @param {string} label @param {Child} value @param {Child} detail @param {string|false} [tone] */
export const renderStat = (label, value, detail, tone) =>
  h('div.stat', {}, h('dt', {}, label), h('dd.value', { class: tone }, value), h('dd.detail', {}, detail));

/** @param {Child} text */
export const renderEmpty = (text) => h('p.empty', {}, text);

/**
 * Shows the loading state or the error of a feed with no data.
 * @param {Feed<unknown>} feed
 */
export const renderPlaceholder = (feed) => renderEmpty(feed.failure ? `${capitalize(feed.failure.message)}.` : 'Loading…');

/** @param {string} condition */
export const renderBadge = (condition) => h('span.badge', { class: `is-${condition}` }, condition);

/** @param {'warn'|'bad'|'info'} tone @param {Child} text @param {Child} [action] */
export const renderNotice = (tone, text, action) => h('div.notice', { class: tone }, h('p', {}, text), action);

/** @param {string} name */
export const renderPoolLink = (name) => h('a', { href: buildLink('pool', { name }) }, name);

/** @param {string} id */
export const renderInstanceLink = (id) => h('a', { href: buildLink('instance', { id }) }, id);

/** @param {string[]} titles @param {Child[][]} rows */
export const renderTable = (titles, rows) => h('div.scroll', { tabindex: 0 }, h('table', {},
  h('thead', {}, h('tr', {}, titles.map((title) => h('th', { scope: 'col' }, title)))),
  h('tbody', {}, rows.map((row) => h('tr', {}, row.map((cell) => h('td', {}, cell)))))));

/**
 * Buttons that set a route parameter; '' is its default.
 * @param {string} label @param {string} param @param {[string, Child][]} options
 */
export function renderChoice(label, param, options) {
  const chosen = parseRoute().params[param] ?? '';
  return h('div.choice', { role: 'group', 'aria-label': label }, options.map(([value, text]) =>
    h('button', { key: value, 'aria-pressed': String(value === chosen),
      onclick: () => updateRouteParams({ [param]: value, from: '' }) }, text)));
}

/**
 * A search input that sets the route parameter `q`.
 * @param {string} label
 */
export const renderSearchBox = (label) => h('input', {
  type: 'search', placeholder: label, 'aria-label': label, 'aria-keyshortcuts': '/', value: parseRoute().params.q,
  oninput: (/** @type {{target: HTMLInputElement}} */ event) => updateRouteParams({ q: event.target.value, from: '' }),
});
