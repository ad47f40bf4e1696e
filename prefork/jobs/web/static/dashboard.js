// Brings the page up to date after each action, and once a second while it is visible.

import { change } from "./actions.js";
import { setUpList, showCounts, showList } from "./list.js";
import { showThroughput, showWorkers } from "./overview.js";
import { $, api, complain, count, setText } from "./page.js";
import { setUpPanel, showPanel } from "./panel.js";

let hasQueue = false;
let failure = { message: null, until: 0 };

async function showStatus() {
  const status = await api("status");
  hasQueue = Boolean(status.store);
  for (const part of document.querySelectorAll(".needs-queue")) part.hidden = !hasQueue;
  const store = status.store?.replace(/^sqlite:.*\//, "");
  setText($("about"), [status.app, store, `master ${status.pid}`, status.state].filter(Boolean).join(" · "));
  $("about").title = status.store ?? "";
  showWorkers(status);
}

async function showStats() {
  const stats = await api("stats");
  showCounts(stats);
  const task = $("task").value, paused = stats.paused.includes(task || "*");
  setText($("pause"), `${paused ? "Resume" : "Pause"} ${task || "queue"}`);
  $("pause").onclick = () => change(paused ? "resume" : "pause", { method: "POST", body: task ? { task } : {} });
  const names = stats.paused.map((name) => name === "*" ? "the whole queue" : name);
  setText($("paused"), names.length ? `Paused: ${names.join(", ")}` : "");
  setText($("elsewhere"), `${count(stats.workers.length)} on this queue, over all hosts`);
}

async function run(...views) {
  const results = await Promise.allSettled(views.map((view) => view()));
  const error = results.find((result) => result.reason)?.reason.message;
  const message = error ?? (Date.now() < failure.until ? failure.message : null);
  complain($("trouble"), message);
  complain($("job-trouble"), message);
}

const refresh = () => run(showStatus, ...(hasQueue ? [showStats, showThroughput, showList, showPanel] : []));

setUpList(refresh);
setUpPanel(refresh);
$("span").onchange = refresh;
addEventListener("changed", ({ detail }) => {
  failure = { message: detail, until: Date.now() + 5000 };
  refresh();
});

await run(showStatus);
for (;;) {
  const began = performance.now();
  if (!document.hidden) await refresh();
  // A slow search is repeated less often, so that an open page never keeps the store busy.
  await new Promise((wake) => setTimeout(wake, Math.min(10000, Math.max(1000, 5 * (performance.now() - began)))));
}
