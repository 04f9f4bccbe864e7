// A page's state in the address, so that Back, a reload and a copied link all show the same.

/**
 * @returns {{path: string, name: string, params: Record<string, string>}} The parts of "#/PATH/NAME?PARAMS".
 */
export function readAddress() {
  const [, place, query] = /** @type {string[]} */ (location.hash.match(/^([^?]*)\??(.*)$/s));
  const [, path = '', name = ''] = place.split('/');
  return { path, name, params: Object.fromEntries(new URLSearchParams(query)) };
}

/**
 * @param {string} page
 * @param {Record<string, string>} params Empty ones are left out.
 * @returns {string}
 */
export function linkTo(page, params) {
  const query = new URLSearchParams(filled(params)).toString();
  return `#/${page}${query && '?'}${query}`;
}

/**
 * @param {Record<string, string>} values
 * @returns {Record<string, string>} Those that are not empty.
 */
export function filled(values) {
  return Object.fromEntries(Object.entries(values).filter(([, value]) => value));
}

/**
 * Puts the page's state into the address, and does not draw the page again.
 * @param {Record<string, string>} params
 * @param {'step' | 'in place'} how Back undoes a step.
 * @returns {void}
 */
export function remember(params, how) {
  const address = linkTo(readAddress().path, params);
  if (address !== location.hash) history[how === 'step' ? 'pushState' : 'replaceState'](null, '', address);
}
