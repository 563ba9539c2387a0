// A page requests feeds while it renders. Feeds that the last render used are polled; the others are
// deleted.

import { ApiError, get, encodeQuery } from './api.js';
import { redraw } from './dom.js';
import { session } from './session.js';

/** @import {Responses, Events} from './types.js' */
/** @import {Input} from './api.js' */
/**
 * @template T
 * @typedef {object} Feed
 * @property {T} [data] The last response, kept while the controller is unreachable.
 * @property {ApiError} [failure]
 * @property {number} [receivedAt] The time of the last response.
 * @property {number} [requestedAt] The start time of the request in flight.
 * @property {number} due
 * @property {string} [version]
 * @property {() => Promise<void>} refresh
 */

const SECOND = 1000;
// The poll interval is at least this multiple of the request's latency, up to MAX_POLL_DELAY_MS, which
// limits a feed's duty cycle on a large site.
const DELAY_TO_LATENCY_RATIO = 4;
const MAX_POLL_DELAY_MS = 10 * SECOND;

/** @type {Map<string, Feed<unknown>>} */
const feeds = new Map();
/** @type {Set<string>} */
const usedKeys = new Set();

/** @template T @param {string} name @param {number} seconds @param {(last?: T) => Promise<T>} load @returns {Feed<T>} */
function getOrCreateFeed(name, seconds, load) {
  const key = `${session.token} ${name}`;
  usedKeys.add(key);
  if (feeds.has(key)) return /** @type {Feed<T>} */ (feeds.get(key));
  /** @type {Feed<T>} */
  const feed = {
    due: 0,
    async refresh() {
      const requestedAt = Date.now();
      Object.assign(feed, { requestedAt, due: Infinity });
      let delayMs = SECOND;
      try {
        Object.assign(feed, { data: await load(feed.data), failure: undefined, receivedAt: Date.now() });
        delayMs = Math.max(seconds * SECOND, Math.min(DELAY_TO_LATENCY_RATIO * (Date.now() - requestedAt), MAX_POLL_DELAY_MS));
      } catch (failure) {
        if (!(failure instanceof ApiError)) throw failure;
        feed.failure = failure;
        if (failure.status) [feed.data, delayMs] = [undefined, 5 * SECOND];
      }
      // Poll times are rounded to whole seconds, so that one render covers all feeds.
      Object.assign(feed, { requestedAt: undefined,
        due: Math.min(feed.due, Math.round((requestedAt + delayMs) / SECOND) * SECOND) });
      redraw();
    },
  };
  feeds.set(key, feed);
  return feed;
}

/**
 * @template {keyof Responses} P
 * @param {P} path @param {Input} [input] @param {number} [seconds] The poll interval.
 * @param {string} [version] A new value triggers an immediate refresh.
 */
export function useFeed(path, input = {}, seconds = 1, version = undefined) {
  const feed = getOrCreateFeed(`${path}?${encodeQuery(input)}`, seconds, () => get(path, input));
  if (feed.version !== version) Object.assign(feed, { version, due: 0 });
  return feed;
}

/**
 * The latest events, oldest first. Only the first call searches the whole log.
 * @param {Input & {limit: number}} input
 */
export function useEvents(input) {
  return getOrCreateFeed(`events?${encodeQuery(input)}`, 1, async (/** @type {Events|undefined} */ last) => {
    const newEvents = last?.next ? await get('events', { ...input, after: last.next }) : undefined;
    if (!last || !newEvents || newEvents.events.length === input.limit || newEvents.next < last.next) return get('events', input);
    return { events: [...last.events, ...newEvents.events].slice(-input.limit), next: newEvents.next };
  });
}

/** Call after each render. */
export function deleteUnusedFeeds() {
  for (const key of feeds.keys()) if (!usedKeys.has(key)) feeds.delete(key);
  usedKeys.clear();
}

/** Refreshes the feeds that are due, unless the tab is hidden. */
export function refreshDue() {
  if (document.hidden) return;
  for (const feed of feeds.values()) if (!feed.requestedAt && feed.due <= Date.now()) feed.refresh();
}

export function refreshAll() {
  for (const feed of feeds.values()) feed.due = 0;
  refreshDue();
}
