// What the operator must not miss. Notices are fixed to the window, above any dialog, and move nothing else.

import { $, el, setText } from "./page.js";

const GOOD_NEWS_KEPT = 8000;
const MOST = 3;

export function showStaleness(cause, age) {
  $("stale").hidden = !cause;
  setText($("stale-cause"), cause ?? "");
  setText($("stale-age"), age);
}

// It stays until it is dismissed.
export const warn = (text) => post(text, { role: "alert" });

export function inform(text) {
  const notice = post(text, { role: "status" });
  setTimeout(() => notice.remove(), GOOD_NEWS_KEPT);
}

function post(text, properties) {
  const dismiss = el("button", { onclick: () => notice.remove() }, "Dismiss");
  const notice = el("p", properties, el("span", {}, text), dismiss);
  $("news").append(notice);
  // Good news makes room first.
  if ($("news").childElementCount > MOST) ($("news").querySelector("[role=status]") ?? $("news").firstChild).remove();
  return notice;
}

// A modal dialog covers all that is outside it, and puts it out of the keyboard's reach.
export function raiseNotices() {
  const top = [...document.querySelectorAll("dialog[open]")].at(-1) ?? document.body;
  if ($("notices").parentElement !== top) top.append($("notices"));
}

addEventListener("close", raiseNotices, { capture: true });
