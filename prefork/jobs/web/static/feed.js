// Keeps a part of the page up to date, and owns up when it cannot.
//
// A part is stale from its first failed refresh, or once a refresh is well overdue: a server that hangs
// looks no different from a quiet one otherwise. Stale parts are dimmed, and one warning speaks for them all.

import { showStaleness } from "./notices.js";
import { duration } from "./words.js";

const OVERDUE = 4000;
const LONGEST_PAUSE = 10_000;
const feeds = [];

export class Feed {
  #parts;
  #load;
  #pause;
  #request = null; // the AbortController of the refresh that is under way
  #loadedAt = null;
  #dueAt = performance.now();
  #error = null;

  // `load(signal)` fetches and shows. A newer refresh aborts it, so answers never arrive out of order.
  constructor(parts, load, pause = 1000) {
    this.#parts = parts;
    this.#load = load;
    this.#pause = pause;
    feeds.push(this);
  }

  async refresh() {
    this.#request?.abort();
    const { signal } = this.#request = new AbortController();
    const began = performance.now();
    const error = await this.#load(signal).then(() => null, (cause) => cause);
    if (signal.aborted) return;
    const now = performance.now();
    // A slow search is repeated less often, so that an open page never keeps the store busy.
    this.#dueAt = now + (error ? 1000 : Math.min(LONGEST_PAUSE, Math.max(this.#pause, 3 * (now - began))));
    this.#request = null;
    this.#error = error;
    if (!error) this.#loadedAt = now;
  }

  // Refreshes if that is due. Returns what is wrong, if anything is.
  tend(now) {
    if (!this.#request && now >= this.#dueAt) this.refresh();
    const cause = this.#error?.message ?? (now > this.#dueAt + OVERDUE && "Waiting for the server.");
    for (const part of this.#parts) part.classList.toggle("stale", Boolean(cause));
    return cause && { cause, age: this.#loadedAt && (now - this.#loadedAt) / 1000 };
  }
}

export const refreshAll = () => Promise.all(feeds.map((feed) => feed.refresh()));

function tendAll() {
  if (document.hidden) return;
  const troubles = feeds.map((feed) => feed.tend(performance.now())).filter(Boolean);
  const age = Math.max(0, ...troubles.map((trouble) => trouble.age));
  showStaleness(troubles[0]?.cause, age ? `What is dimmed is up to ${duration(Math.ceil(age))} old.` : "");
}

setInterval(tendAll, 200);
document.addEventListener("visibilitychange", tendAll);
