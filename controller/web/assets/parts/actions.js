// Which commands an operator is offered for a pool, an instance and a site.

import { h } from '../lib/dom.js';
import { renderCommandButton } from './command.js';

/** @import {Instance, Pool, Site} from '../lib/types.js' */
/** @import {Child} from '../lib/dom.js' */

const DURATIONS = { 900: '15 minutes', 3600: '1 hour', 14400: '4 hours', 86400: '1 day', 604800: '1 week' };

const reason = h('label', {}, 'Reason, for the event log',
  h('input', { name: 'reason', maxlength: 500, autocomplete: 'off', placeholder: 'Optional' }));
const durationField = h('label', {}, 'For', h('select', { name: 'seconds' },
  Object.entries(DURATIONS).map(([value, text]) => h('option', { value, selected: value === '3600' }, text))));

/** @param {string} verb @param {string} target @param {string} effect @param {Child} [fields] */
const renderActionButton = (verb, target, effect, fields) =>
  renderCommandButton({ verb, subject: target, effect, fields, path: verb.toLowerCase(), input: { target },
    primary: verb === 'Approve' });

/** @param {string} target */
export const renderApproveButton = (target) =>
  renderActionButton('Approve', target, 'Pending rejuvenations proceed, within the pool’s availability budget.');

/** @param {string} target */
const hold = (target) => renderActionButton('Hold', target,
  'Automatic rejuvenation and scale-in are suspended for this duration, even if a crash is forecast. Operations in progress complete.', [durationField, reason]);

/** @param {Instance} inst */
export function renderInstanceActions({ id, request, hold: held, born }) {
  const isCordoned = request?.goal === 'park';
  return [
    request?.needs_approval && renderApproveButton(id),
    (held || isCordoned) && renderActionButton('Release', id,
      'Its hold and drain are removed, and automatic management resumes.'),
    !held && hold(id),
    !isCordoned && renderActionButton('Drain', id, 'It finishes its requests, and gets no more until it is released.', reason),
    !isCordoned && born && renderActionButton('Rejuvenate', id,
      'Its traffic moves away and it is restarted, as soon as the pool’s availability budget allows.', reason),
  ];
}

/** @param {Pool} pool */
export function renderPoolActions({ name, instances, hold: held, backoff, wanted }) {
  const active = h('label', {}, 'Active instances; 0 ends the override',
    h('input', { name: 'active', type: 'number', min: 0, required: true, value: wanted }));
  return [
    (held || backoff) && renderActionButton('Release', name, 'The pool’s hold and its back-off end.'),
    !held && hold(name),
    renderActionButton('Scale', name, 'Until it expires, this number overrides the config and the scaler.',
      [active, durationField, reason]),
    instances.length > 0 && renderActionButton('Rejuvenate', name,
      'Every instance is restarted in turn, within the pool’s availability budget.', reason),
  ];
}

/** @param {Site} site */
export function renderSiteAction({ name, evacuated }) {
  const [verb, effect] = evacuated ? ['Restore', 'The site serves requests again.']
    : ['Evacuate', 'The requests of its shared pools move to other sites until it is restored.'];
  return renderCommandButton({ verb, subject: name, effect, path: `sites/${verb.toLowerCase()}`, input: { site: name } });
}
