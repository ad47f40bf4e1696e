// This master's workers.

import { $, el, setText, syncList } from "./page.js";
import { count, duration } from "./words.js";

export function showWorkers(workers) {
  syncList($("workers"), workers, (worker) => `${worker.id}/${worker.pid}`, workerRow);
}

function workerRow(first) {
  const state = el("span"), bar = el("progress", { max: 1 }), load = el("span", { className: "dim" });
  const handled = el("td", { className: "number" }), running = el("td", { className: "wide code dim" });
  const row = el("tr", {},
    el("td", {}, `${first.pool} ${first.id}`), el("td", { className: "number dim" }, `${first.pid ?? ""}`),
    el("td", {}, state), el("td", {}, bar, load), handled, running);
  return [row, (worker) => {
    state.className = `state ${worker.state}`;
    setText(state, worker.state);
    bar.value = worker.load;
    setText(load, `${Math.round(bar.value * 100)}%`);
    setText(handled, count(worker.requests));
    setText(running, worker.running?.replace(/ [0-9a-f]{40}$/, "") ?? "");
    running.title = worker.running ? `${worker.running}, for ${duration(worker.running_for)}` : "";
  }];
}
