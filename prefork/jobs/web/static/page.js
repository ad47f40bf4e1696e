// Building the page. Data reaches it only as text nodes and properties, never as markup.

export const $ = (id) => document.getElementById(id);

export function el(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Leaves equal text alone, so that a selection survives each refresh.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// Keeps one child for each item. Those that stay are updated in place, so no click or focus is lost.
// `make(item)` returns the element, and a function that brings it up to date.
export function syncList(parent, items, keyOf, make) {
  const keys = new Set(items.map(keyOf));
  for (const child of [...parent.children]) if (!keys.has(child.key)) child.remove();
  const kept = new Map([...parent.children].map((child) => [child.key, child]));
  items.forEach((item, index) => {
    let child = kept.get(keyOf(item, index));
    if (!child) {
      const [element, update] = make(item);
      child = Object.assign(element, { key: keyOf(item, index), update });
    }
    child.update?.(item);
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  });
}

// Whether the operator may be about to press or copy something in it, so that nothing there may move.
export function isInUse(element) {
  const selection = getSelection();
  const copying = !selection.isCollapsed && element.contains(selection.anchorNode);
  return copying || element.matches(":hover") || element.contains(document.activeElement);
}

export const jobLink = (id, text) => el("a", { href: `#${id}` }, text);
