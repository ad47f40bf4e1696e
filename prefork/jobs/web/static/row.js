// One job in the list. Nothing that it shows can change its height.

import { addActions } from "./actions.js";
import { el, jobLink, setText } from "./page.js";
import { duration, joined, moment, relative, shortId } from "./words.js";

export function jobRow(first) {
  const cell = (className, ...children) => el("td", { className }, ...children);
  const tick = el("input", { type: "checkbox", ariaLabel: `Tick ${first.call}` });
  const state = el("span", { className: "state" });
  const bar = el("progress", { max: 100 }), lead = el("span", { className: "lead" }), note = el("span");
  const outcome = cell("outcome dim", bar, lead, note), actions = cell("actions");
  const [tries, added, took] = ["tries", "added", "took"].map((name) => cell(`${name} number dim`));
  const row = el("tr", {},
    cell("tick", tick), cell("status", state), cell("call code", jobLink(first.id, first.call)),
    outcome, cell("id code dim", shortId(first.id)), tries, added, took, actions);
  const buttons = addActions(actions);
  row.onMoved = buttons.settle;
  row.querySelector("a").title = first.call;
  added.title = moment(first.created_at);

  return [row, (job) => {
    const active = job.state === "active", end = active ? job.as_of : job.finished_at;
    row.className = job.state;
    setText(state, job.state);
    bar.hidden = !active;
    bar.value = job.progress;
    setText(lead, active ? `${Math.floor(job.progress)}%` : waitOf(job));
    setText(note, job.note === "null" ? "" : job.note);
    outcome.title = joined(lead.textContent, note.textContent);
    setText(tries, `${job.attempts}/${job.max_attempts}`);
    setText(added, relative(job.created_at, job.as_of));
    setText(took, job.started_at && end ? duration(end - job.started_at) : "");
    buttons.show(job);
  }];
}

export function waitOf({ waiting, run_at: due, as_of: now }) {
  if (!waiting) return "";
  return `Waiting for ${waiting.text}${waiting.reason === "time" ? `, ${relative(Math.max(due, now), now)}` : ""}`;
}
