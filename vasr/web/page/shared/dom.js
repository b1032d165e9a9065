// DOM construction. User text is inserted only as text nodes and attribute values, never as markup.

export function getElement(id) {
  return document.getElementById(id);
}

/**
 * Return a new HTML element.
 *
 * An attribute whose name starts with "on" takes a listener, and `style` an object of CSS properties. True sets a
 * boolean attribute; false, null and undefined omit the attribute. `children` are as for `setChildren`.
 */
export function createElement(tag, attributes = {}, ...children) {
  return fillElement(document.createElement(tag), attributes, children);
}

/** Return a new SVG element, with the parameters of `createElement`. */
export function createSvgElement(tag, attributes = {}, ...children) {
  return fillElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Replace a node's children with nodes, text and arrays of them. False, null and undefined are skipped. */
export function setChildren(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(isPresent));
}

export function isPresent(value) {
  return value !== false && value !== null && value !== undefined;
}

function fillElement(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (!isPresent(value)) continue;
    if (name.startsWith("on")) {
      node.addEventListener(name.slice(2), value);
    } else if (name === "style") {
      // A strict Content-Security-Policy blocks a style attribute, but allows this.
      for (const [property, setting] of Object.entries(value)) node.style.setProperty(property, setting);
    } else {
      node.setAttribute(name, value === true ? "" : value);
    }
  }
  setChildren(node, children);
  return node;
}

/** Fill a <select> from [value, text] pairs. Unchanged options are left alone, so that an open menu stays open. */
export function setOptions(select, options) {
  const current = [...select.options].map((option) => [option.value, option.textContent]);
  if (JSON.stringify(current) === JSON.stringify(options)) return;
  setChildren(
    select,
    options.map(([value, text]) => createElement("option", { value }, text)),
  );
}

/** Set a node's text, unless it is unchanged: a screen reader announces every write to a live region. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function createButton(text, onclick, attributes = {}) {
  return createElement("button", { type: "button", onclick, ...attributes }, text);
}
