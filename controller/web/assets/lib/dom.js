// Pages describe elements with h(), and patch() changes only what differs, so that focus, selection
// and scrolling survive each refresh. A string only ever becomes a text node or an attribute's value.

/**
 * @typedef {string|number|boolean|undefined|((event: never) => void)} Prop
 * @typedef {Record<string, Prop>} Props Attributes, `on…` handlers, `--custom` CSS properties, and a `key` for an item that may move.
 * @typedef {{tag: string, props: Props, children: (View|string)[]}} View
 * @typedef {View|string|number|false|null|undefined} Leaf
 * @typedef {Leaf|(Leaf|Leaf[])[]} Child
 */

const SVG = 'http://www.w3.org/2000/svg';
// Control characters, and those that reverse the text around them.
const UNPRINTABLE = /[\p{Bidi_Control}\0-\x08\x0b-\x1f\x7f-\x9f]/gu;

/** @type {WeakMap<Node, Props>} */
const renderedProps = new WeakMap();

/**
 * @param {string} name A tag, then any classes: `p.note.bad`.
 * @param {Props} [props] @param {Child[]} children @returns {View}
 */
export function h(name, props = {}, ...children) {
  const [tag, ...classes] = name.split('.');
  if (classes.length) props = { ...props, class: [...classes, props.class || ''].join(' ').trim() };
  return { tag, props, children: flatten(children) };
}

/**
 * An omitted child becomes an empty text node, so that its siblings keep their indexes and elements.
 * @param {Child[]} children
 */
function flatten(children) {
  return children.flat(2).map((child) =>
    (child && typeof child === 'object' ? child : child || child === 0 ? sanitizeText(String(child)) : ''));
}

/** @param {string} text */
export const sanitizeText = (text) => text.replace(UNPRINTABLE, '\ufffd');

/** @param {Element} parent @param {(View|string)[]} views */
export function patch(parent, views) {
  const keyed = new Map([...parent.children].map((child) => [renderedProps.get(child)?.key, child]));
  const desiredKeys = new Set(views.map(getViewKey));
  let next = parent.firstChild;
  for (const view of views) {
    while (next && getNodeKey(next) !== undefined && !desiredKeys.has(getNodeKey(next))) next = removeNode(next);
    const key = getViewKey(view);
    const old = key === undefined ? next : keyed.get(key);
    const node = old && canReuseNode(old, view) ? old : createNode(parent, view);
    updateNode(node, view);
    if (node === next) next = node.nextSibling;
    else {
      parent.insertBefore(node, next);
      if (node !== old && next && getNodeKey(next) === undefined && key === undefined) next = removeNode(next);
    }
  }
  while (next) next = removeNode(next);
}

/** @param {View|string} view */
const getViewKey = (view) => (typeof view === 'string' ? undefined : view.props.key);

/** @param {Node} node */
const getNodeKey = (node) => renderedProps.get(node)?.key;

/** @param {ChildNode} node */
function removeNode(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

/** @param {Node} node @param {View|string} view */
function canReuseNode(node, view) {
  return typeof view === 'string' ? node instanceof Text
    : node instanceof Element && node.localName === view.tag && getNodeKey(node) === view.props.key;
}

/** @param {Element} parent @param {View|string} view */
function createNode(parent, view) {
  if (typeof view === 'string') return new Text();
  return view.tag === 'svg' || parent.namespaceURI === SVG ? document.createElementNS(SVG, view.tag)
    : document.createElement(view.tag);
}

/** @param {Node} node @param {View|string} view */
function updateNode(node, view) {
  if (typeof view === 'string') {
    if (node.nodeValue !== view) node.nodeValue = view;
    return;
  }
  const element = /** @type {HTMLElement} */ (node);
  const before = renderedProps.get(element) ?? {};
  renderedProps.set(element, view.props);
  for (const name in { ...before, ...view.props }) {
    if (name !== 'key' && before[name] !== view.props[name]) setProperty(element, name, view.props[name]);
  }
  patch(element, view.children);
}

/** @param {HTMLElement} element @param {string} name @param {Prop} value */
function setProperty(element, name, value) {
  if (name.startsWith('on')) Reflect.set(element, name, value);
  else if (name === 'value' && element instanceof HTMLInputElement) element.value = String(value ?? '');
  else if (name.startsWith('--')) element.style.setProperty(name, String(value ?? ''));
  else if (value === false || value === undefined) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? '' : sanitizeText(String(value)));
}

/** Schedules a render of the page. */
export const redraw = () => void dispatchEvent(new Event('redraw'));
