// What the page shows is in its address, so that it survives a reload and can be sent to a colleague.
// The query has the filter, the page of the list and the charts' period. The fragment is the open job.

export const chosen = (name) => new URLSearchParams(location.search).get(name) ?? "";

export const filter = () => ({ state: chosen("state"), task: chosen("task"), search: chosen("search") });

export const openJob = () => location.hash.slice(1);

// An empty value drops its name. `trail` lists where the newer pages of the list begin.
export function choose(changes, { replace = false, trail = history.state } = {}) {
  const url = new URL(location);
  for (const [name, value] of Object.entries(changes)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  history[replace ? "replaceState" : "pushState"](trail, "", url);
  dispatchEvent(new PopStateEvent("popstate"));
}

export const chooseFilter = (changes, options) => choose({ ...changes, before: "" }, { ...options, trail: null });

export function closeJob() {
  const url = new URL(location);
  url.hash = "";
  history.replaceState(history.state, "", url);
  dispatchEvent(new PopStateEvent("popstate"));
}

// Calls `show` now, and whenever what `read` takes from the address has changed.
export function follow(read, show) {
  let last;
  const look = () => {
    const now = JSON.stringify(read());
    if (now === last) return;
    last = now;
    show();
  };
  addEventListener("popstate", look);
  look();
}
