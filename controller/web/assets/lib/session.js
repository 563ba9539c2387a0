// The token lives in this tab's session storage, and travels only in the Authorization header.

import { redraw } from './dom.js';

const KEY = 'panacea-token';

export const session = { token: sessionStorage.getItem(KEY) ?? '', signOutReason: '' };

/** @param {string} token */
export function signIn(token) {
  if (!/^[ -~]+$/.test(token)) return signOut('Invalid token: paste the single line from the token file.');
  sessionStorage.setItem(KEY, token);
  Object.assign(session, { token, signOutReason: '' });
  redraw();
}

/** @param {string} [signOutReason] The error to show, if the user did not request the sign-out. */
export function signOut(signOutReason = '') {
  sessionStorage.removeItem(KEY);
  Object.assign(session, { token: '', signOutReason });
  redraw();
}

/** Moves the token that `panaceactl dashboard` put in the URL fragment to session storage. */
export function consumeURLToken() {
  if (!location.hash.startsWith('#token=')) return;
  const token = new URLSearchParams(location.hash.slice(1)).get('token') ?? '';
  history.replaceState(null, '', '#/');
  signIn(token);
}
