// An operator's command: its button, the dialog that confirms it, and its result.

import { ApiError, post } from '../lib/api.js';
import { h, redraw } from '../lib/dom.js';
import { refreshAll } from '../lib/feeds.js';
import { capitalize } from '../lib/format.js';

/** @import {Input} from '../lib/api.js' */
/** @import {Child} from '../lib/dom.js' */
/**
 * @typedef {object} Command
 * @property {string} verb
 * @property {string} subject
 * @property {string} effect What will happen, in a sentence or two.
 * @property {string} path
 * @property {Input} input
 * @property {Child} [fields] Inputs named as in the API; all but `reason` are numbers.
 * @property {boolean} [primary]
 */

const TOAST_DURATION_MS = 8000;

/** @type {{command: Command, serial: number, busy?: boolean, error?: string}|undefined} */
let open;
let dialogSerial = 0;
let lastToast = { text: '', at: 0 };

const getDialog = () => /** @type {HTMLDialogElement} */ (document.querySelector('dialog'));

/** @param {Command} command */
export function renderCommandButton(command) {
  const onclick = () => {
    open = { command, serial: ++dialogSerial };
    redraw();
    requestAnimationFrame(() => requestAnimationFrame(() => getDialog().showModal()));
  };
  // The key keeps a refresh from turning a focused button into another command.
  const label = `${command.verb} ${command.subject}`;
  return h('button', { key: label, class: command.primary && 'primary', 'aria-label': label, onclick }, command.verb);
}

export function renderCommandDialog() {
  const { command, serial, busy, error } = open ?? {};
  return h('dialog', { 'aria-labelledby': 'command-title' }, command && h('form', { key: serial, onsubmit: submitCommand },
    h('h2', { id: 'command-title' }, `${command.verb} ${command.subject}?`),
    h('p', {}, command.effect),
    command.fields,
    h('p.error', { role: 'alert' }, error),
    h('div.actions', {},
      h('button', { type: 'button', onclick: () => getDialog().close() }, 'Cancel'),
      h('button.primary', { 'aria-disabled': String(Boolean(busy)) }, command.verb))));
}

/** @param {SubmitEvent} event */
async function submitCommand(event) {
  event.preventDefault();
  const sent = open;
  if (!sent || sent.busy) return;
  const { verb, subject, path, input } = sent.command;
  const fields = [...new FormData(/** @type {HTMLFormElement} */ (event.target))].map(([name, value]) =>
    [name, name === 'reason' ? value : Number(value)]);
  Object.assign(sent, { busy: true, error: '' });
  redraw();
  try {
    const { refused = [] } = await post(path, { ...input, ...Object.fromEntries(fields) });
    lastToast = { text: `${verb} ${subject}: accepted${refused.length ? `, except for ${refused.length}: ${refused[0]}` : ''}.`, at: Date.now() };
    if (sent === open) getDialog().close();
  } catch (failure) {
    if (!(failure instanceof ApiError)) throw failure;
    sent.error = failure.status ? `Refused: ${failure.message}.`
      : `${capitalize(failure.message)}. The event log will show whether the command arrived.`;
    if (sent !== open || !getDialog()?.open) lastToast = { text: `${verb} ${subject}. ${sent.error}`, at: Date.now() };
  }
  sent.busy = false;
  refreshAll();
  redraw();
}

export const renderToast = () =>
  h('div.toast', { role: 'status' }, Date.now() - lastToast.at < TOAST_DURATION_MS && h('p', {}, lastToast.text));
