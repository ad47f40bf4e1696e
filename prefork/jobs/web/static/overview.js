// The workers, and the throughput chart.

import { $, api, count, duration, el, moment, setText, syncList } from "./page.js";

export function showWorkers(status) {
  syncList($("workers"), status.workers, (worker) => `${worker.id}/${worker.pid}`, workerRow);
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

export async function showThroughput() {
  const [span, step] = $("span").value.split("/").map(Number);
  const { steps } = await api("throughput", { query: { span, step } });
  const top = roundUp(Math.max(1, ...steps.map((each) => each.complete + each.failed)));
  setText($("chart-top"), `${count(top)} per ${step < 60 ? `${step} s` : `${step / 60} min`}`);
  setText($("chart-from"), `${$("span").selectedOptions[0].text} ago`);
  const total = (name) => count(steps.reduce((sum, each) => sum + each[name], 0));
  setText($("rate"), `${total("complete")} complete, ${total("failed")} failed`);
  syncList($("chart-bars"), steps.map((each) => ({ ...each, top })), (each) => each.time, column);
}

function column() {
  const parts = ["failed", "complete"].map((className) => el("i", { className }));
  const element = el("div", {}, ...parts);
  return [element, (step) => {
    element.title = `${moment(step.time)}: ${count(step.complete)} complete, ${count(step.failed)} failed`;
    for (const part of parts) {
      const jobs = step[part.className];
      part.style.height = jobs ? `max(2px, ${100 * jobs / step.top}%)` : "0";
    }
  }];
}

function roundUp(number) {
  const unit = 10 ** Math.floor(Math.log10(number));
  return Math.ceil(number / unit) * unit;
}
