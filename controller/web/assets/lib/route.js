// The current route, such as #/pool?name=shop. Filters are in the URL too, so that a view can be shared.

import { encodeQuery } from './api.js';
import { redraw } from './dom.js';

/** @import {Input} from './api.js' */

export function parseRoute() {
  const [, page = '', query = ''] = location.hash.match(/^#\/([^?]*)\??(.*)/) ?? [];
  return { page, params: /** @type {Record<string, string|undefined>} */ (Object.fromEntries(new URLSearchParams(query))) };
}

/** @param {string} page @param {Input} [params] */
export const buildLink = (page, params = {}) => `#/${page}?${encodeQuery(params)}`.replace(/\?$/, '');

/**
 * Changes parameters without adding to the browser's history.
 * @param {Input} changes
 */
export function updateRouteParams(changes) {
  const { page, params } = parseRoute();
  history.replaceState(null, '', buildLink(page, { ...params, ...changes }));
  redraw();
}
