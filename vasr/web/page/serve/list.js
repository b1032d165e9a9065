// Lists that are refreshed while the user works with them.

const itemKeys = new WeakMap(); // node -> the JSON of its item

/**
 * Make the children of `parent` show `items`, each created by `createNode(item)`.
 *
 * An unchanged item keeps its node, and with it the focus and the scroll anchor. If the focused button is removed,
 * the button that takes its position gets the focus.
 */
export function updateList(parent, items, createNode) {
  const listButtons = () => [...parent.querySelectorAll("button")];
  const focusIndex = listButtons().indexOf(document.activeElement);
  const unusedNodes = new Map([...parent.children].map((node) => [itemKeys.get(node), node]));
  const nodes = items.map((item) => {
    const key = JSON.stringify(item);
    const node = unusedNodes.get(key) ?? createNode(item);
    unusedNodes.delete(key);
    itemKeys.set(node, key);
    return node;
  });
  for (const node of new Set(parent.children).difference(new Set(nodes))) node.remove();

  let next = parent.firstElementChild;
  for (const node of nodes) {
    if (node === next) next = next.nextElementSibling;
    else parent.insertBefore(node, next);
  }
  if (focusIndex >= 0 && !parent.contains(document.activeElement)) {
    (listButtons()[focusIndex] ?? listButtons().at(-1))?.focus({ preventScroll: true });
  }
}
