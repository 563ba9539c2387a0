// Calls to the controller. Addresses are relative, so a reverse proxy may add a prefix.

import { session, signOut } from './session.js';

/** @import {Responses} from './types.js' */
/** @typedef {Record<string, string|number|boolean|undefined>} Input */

const TIMEOUT_MS = 20_000;

export class ApiError extends Error {
  /** @param {string} message @param {number} status 0 if the controller did not respond. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * Omits parameters with falsy values.
 * @param {Input} input
 */
export const encodeQuery = (input) =>
  new URLSearchParams(Object.entries(input).filter(([, value]) => value).map(([name, value]) =>
    [name, String(value)])).toString();

/** @template {keyof Responses} P @param {P} path @param {Input} input @returns {Promise<Responses[P]>} */
export const get = (path, input) => sendRequest(`${path}?${encodeQuery(input)}`, {});

/** @param {string} path @param {Input} input @returns {Promise<{refused?: string[]}>} */
export const post = (path, input) => sendRequest(path, { method: 'POST', body: JSON.stringify(input) });

/** @template T @param {string} path @param {RequestInit} options @returns {Promise<T>} */
async function sendRequest(path, options) {
  const { token } = session;
  let response, body;
  try {
    response = await fetch(`v1/${path}`,
      { ...options, headers: { Authorization: `Bearer ${token}` }, signal: AbortSignal.timeout(TIMEOUT_MS) });
    body = await response.json();
  } catch {
    throw new ApiError('the controller cannot be reached', 0);
  }
  if (response.status === 401 && token === session.token) signOut('The controller does not know that token.');
  if (!response.ok) throw new ApiError(body.error, response.status);
  return body;
}
