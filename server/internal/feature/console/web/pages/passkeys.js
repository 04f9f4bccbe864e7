// The page of the user's own passkeys, and of verifying a credential with one.

import { OWN, create, list, send, whoami } from '../api.js';
import { el, fill } from '../dom.js';
import { shortened, when } from '../format.js';
import { TEXT_LIMIT, button, dialog, field, form, input, submit } from '../forms.js';
import { live } from '../live.js';
import { answer, challenge } from '../webauthn.js';
import { badge, card, empty, facts, notice, table, toast } from '../widgets.js';

/** @import { Passkey } from '../../types.js' */
/** @import { Child } from '../dom.js' */

/**
 * @param {boolean} hasKey
 * @param {() => Promise<void>} refresh
 * @returns {void}
 */
function askForPasskey(hasKey, refresh) {
  /** @type {import('../forms.js').Action} */
  async function action({ description, invitation }) {
    let asked = await challenge({ enroll: true, invitation });
    if (!asked.creates) asked = await challenge({ enroll: true, proof: await answer(asked) });
    await create('passkeys', 'Passkey', { description, proof: await answer(asked) });
    toast('The passkey is added.');
    refresh();
  }
  dialog({ title: 'Add a passkey', label: 'Add the passkey', action },
    el('p', {}, hasKey
      ? 'You touch a passkey that you have, and then the new one. With an invitation, the new one is enough.'
      : 'Your first passkey takes a sign-on of the last five minutes, or an administrator’s invitation.'),
    field('Description', input('description', { placeholder: 'Such as: the key on my key ring' }), TEXT_LIMIT),
    field('Invitation', input('invitation', { placeholder: 'If you have one' })));
}

/**
 * @param {Passkey} key
 * @param {boolean} isLast
 * @param {boolean} mayDelete
 * @param {() => Promise<void>} refresh
 * @returns {Child[]}
 */
function row({ metadata: { name, creationTimestamp }, spec, status }, isLast, mayDelete, refresh) {
  /** @returns {Promise<void>} */
  async function remove() {
    await send('DELETE', `${OWN}passkeys/${name}`);
    toast('The passkey is deleted.');
    refresh();
  }
  return [
    [el('div', {}, spec.description, status.synced && [' ', badge('Synced')], status.host !== location.hostname && [' ', badge(`Only for ${status.host}`, 'bad')]),
      el('code', { class: 'muted' }, name)],
    when(creationTimestamp), when(status.lastUsedAt),
    mayDelete && button('Delete', () => dialog({ title: `Delete the passkey ${spec.description || name}?`, label: 'Delete', tone: 'danger', action: remove },
      el('p', {}, 'It stops working at once, and its touches no longer count.'),
      isLast && notice('warn', 'It is your last. To add another, you will need an administrator’s invitation.')),
    { class: 'quiet-danger', 'data-key': name, 'aria-label': `Delete the passkey ${name}` }),
  ];
}

/**
 * Shows which credential a touch is for, since anyone can send a link to this page.
 * @param {string} credential
 * @param {AbortSignal} signal
 * @returns {HTMLElement}
 */
function verification(credential, signal) {
  const load = async () => ({ about: (await challenge({ credential })).about, own: (await whoami()).extra['gatehouse.auth/credential'][0] });
  return live(load, ({ about, own }) => {
    const outcome = el('div', { class: 'stack' });
    /** @returns {Promise<void>} */
    async function verify() {
      fill(outcome);
      await create('passkeytouches', 'PasskeyTouch', { proof: await answer(await challenge({ credential })) });
      fill(outcome, notice('good', el('strong', {}, 'The credential is verified.'), el('p', {}, 'Repeat your command.')));
    }
    return card('Verify a credential',
      facts(['Credential', el('code', { title: credential }, shortened(credential))], ['It is', about]),
      own !== credential && notice('warn', 'This browser is signed in with another credential. Go on only if the link is from your own command.'),
      el('p', { class: 'muted' }, 'A touch lets this credential alone pass the rules that ask for a passkey, for as long as each allows.'),
      form(verify, el('div', { class: 'toolbar' }, submit('Touch a passkey'))), outcome);
  }, signal, Infinity).element;
}

/**
 * @param {import('../live.js').Visit} visit Its name is a credential to verify, if any.
 * @returns {Child}
 */
export function passkeysPage({ standing, signal, name }) {
  if (!standing.ownsTokens) {
    return notice('closed', el('strong', {}, 'You can have no passkeys.'),
      el('p', {}, `Passkeys belong to the gateway's Users, and ${standing.user} is signed in as none.`));
  }
  if (name) return verification(name.replace(/%3a/i, ':'), signal);
  /** @type {import('../live.js').Live} */
  const view = live(() => list('passkeys', 'spec.user', standing.user), ({ items }) => [
    standing.rights['create passkeys']
      && el('div', { class: 'toolbar' }, button('Add a passkey', () => askForPasskey(items.length > 0, view.refresh), { class: 'primary', 'data-key': 'add' })),
    card('', items.length === 0
      ? empty('You have no passkeys.')
      : table(['Passkey', 'Added', 'Last used', ''], items, (key) => row(key, items.length === 1, Boolean(standing.rights['delete passkeys']), view.refresh))),
  ], signal);
  return view.element;
}
