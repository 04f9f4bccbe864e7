// The browser's side of passkeys.

import { create } from './api.js';

/** @import { PasskeyChallenge, PasskeyProof } from '../types.js' */

/**
 * Has an authenticator answer a challenge.
 * @param {PasskeyChallenge['status']} challenge
 * @returns {Promise<PasskeyProof>}
 */
export async function answer({ state, options, creates }) {
  if (!globalThis.PublicKeyCredential?.parseRequestOptionsFromJSON) throw new Error('this browser is too old for passkeys here; update it');
  const asked = JSON.parse(options);
  const credential = await (creates
    ? navigator.credentials.create({ publicKey: PublicKeyCredential.parseCreationOptionsFromJSON(asked) })
    : navigator.credentials.get({ publicKey: PublicKeyCredential.parseRequestOptionsFromJSON(asked) })
  ).catch((/** @type {DOMException} */ error) => {
    if (error.name === 'InvalidStateError') throw new Error('this authenticator already has a passkey of yours; use another');
    throw new Error(`no passkey has answered. Try again, and check that the browser trusts this page's certificate. It says: ${error.message}`);
  });
  return { state, response: JSON.stringify(credential) };
}

/**
 * @param {object} spec
 * @returns {Promise<PasskeyChallenge['status']>}
 */
export async function challenge(spec) {
  return (await create('passkeychallenges', 'PasskeyChallenge', spec)).status;
}

/**
 * Asks for a touch that approves one grant or approval, and nothing else.
 * @param {string} uid
 * @returns {Promise<PasskeyProof>}
 */
export async function touchFor(uid) {
  return answer(await challenge({ approves: uid }));
}
