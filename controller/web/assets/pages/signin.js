import { h } from '../lib/dom.js';
import { session, signIn } from '../lib/session.js';

/** @param {SubmitEvent} event */
function handleSubmit(event) {
  event.preventDefault();
  signIn(String(new FormData(/** @type {HTMLFormElement} */ (event.target)).get('token')).trim());
}

export const renderSignInPage = () => h('main.signin', { key: 'signin' }, h('form.card', { onsubmit: handleSubmit },
  h('img', { src: 'assets/icon.svg', alt: '', width: 44, height: 44 }),
  h('h1', {}, 'Sign in'),
  h('p.detail', {}, 'Paste ', h('code', {}, 'operator.token'), ' or ', h('code', {}, 'read-only.token'),
    ' from the controller’s data directory, or open the address that ',
    h('code', {}, 'panaceactl dashboard'), ' prints.'),
  h('label', {}, 'Token', h('input',
    { name: 'token', type: 'password', required: true, autofocus: true, autocomplete: 'current-password' })),
  h('p.error', { role: 'alert' }, session.signOutReason),
  h('button.primary', {}, 'Sign in')));
