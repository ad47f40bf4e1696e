// What every view needs. Data reaches the page only as text nodes and properties, never as markup.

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
    let child = kept.get(keyOf(item));
    if (!child) {
      const [element, update] = make(item);
      child = Object.assign(element, { key: keyOf(item), update });
    }
    child.update?.(item);
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  });
}

export async function api(path, { method = "GET", query = {}, body } = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  // Relative, to work under a proxy's prefix. From `location`, since fetch refuses a URL with a password.
  const url = new URL(`api/${path}?${new URLSearchParams(given)}`, location.origin + location.pathname);
  let response, answer;
  try {
    response = await fetch(url, { method, body: JSON.stringify(body), signal: AbortSignal.timeout(15000) });
    answer = await response.json();
  } catch {
    throw new Error("The server does not answer.");
  }
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

export function complain(element, message) {
  element.hidden = !message;
  setText(element, message ?? "");
}

export const count = (number) => number.toLocaleString("en-US", { maximumFractionDigits: 1 });

export function duration(seconds) {
  if (seconds < 1) return `${Math.max(0, Math.round(seconds * 1000))} ms`;
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]].find(([size]) => seconds >= size);
  return `${(seconds / size).toFixed(seconds / size < 10 ? 1 : 0)} ${unit}`;
}

export const moment = (time) => new Date(time * 1000).toLocaleString();
