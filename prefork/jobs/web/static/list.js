// The counts by state, and the list of jobs that they and the search box filter.

import { showActions } from "./actions.js";
import { $, api, count, duration, el, moment, setText, syncList } from "./page.js";

const PAGE = 25;
const SEARCH_STEPS = 25; // A search stops after so many stretches, and "Older" carries on from there.

let state = null;
let cursors = [null]; // where each page up to the present one begins
let next = null;
let latest = 0;

export function setUpList(refresh) {
  const turn = (change) => () => { change(); refresh(); };
  const restart = turn(() => { cursors = [null]; });
  $("search").oninput = $("task").onchange = restart;
  $("older").onclick = turn(() => { cursors.push(next); $("older").disabled = true; });
  $("newer").onclick = turn(() => { if (cursors.length > 1) cursors.pop(); });
  $("states").onclick = ({ target }) => {
    const chosen = target.closest("button")?.key;
    if (!chosen) return;
    state = state === chosen ? null : chosen;
    restart();
  };
}

export function showCounts(stats) {
  const chosen = $("task").value;
  const tasks = new Set(["", ...Object.keys(stats.tasks), chosen]);
  syncList($("task"), [...tasks], (name) => name, (name) => [new Option(name || "All tasks", name)]);
  $("task").value = chosen;
  const counts = chosen ? stats.tasks[chosen] : stats.counts;
  const cards = Object.keys(stats.counts).map((name) => ({ name, jobs: counts?.[name] ?? 0 }));
  syncList($("states"), cards, (card) => card.name, ({ name }) => {
    const figure = el("b");
    const button = el("button", { className: name }, el("span", { className: "state" }, name), figure);
    return [button, (card) => {
      setText(figure, count(card.jobs));
      button.ariaPressed = String(name === state);
    }];
  });
}

export async function showList() {
  const request = ++latest;
  const filter = { state, task: $("task").value, search: $("search").value.trim() };
  const jobs = [];
  let cursor = cursors.at(-1), steps = 0;
  do {
    const page = await api("jobs", { query: { ...filter, cursor, limit: PAGE - jobs.length } });
    if (request !== latest) return;
    jobs.push(...page.jobs);
    cursor = page.cursor;
  } while (cursor && jobs.length < PAGE && ++steps < SEARCH_STEPS);
  next = cursor;
  syncList($("jobs"), jobs, (job) => job.id, jobRow);
  setText($("heading"), state ? `Jobs: ${state}` : "Jobs");
  const unsearched = cursor && jobs.length < PAGE && "Older jobs have not been searched yet.";
  setText($("nothing"), unsearched || (jobs.length ? "" : "No jobs match."));
  $("newer").disabled = cursors.length === 1;
  $("older").disabled = !cursor;
}

function jobRow(first) {
  const label = el("span", { className: "state" }), bar = el("progress", { max: 100 });
  const note = el("span", { className: "note dim" }), actions = el("td", { className: "actions" });
  const [tries, added, took] = [1, 2, 3].map(() => el("td", { className: "number dim" }));
  added.title = moment(first.created_at);
  const row = el("tr", {},
    el("td", {}, label), el("td", { className: "wide code" }, el("a", { href: `#${first.id}` }, first.call)),
    el("td", { className: "wide" }, bar, note), tries, added, took, actions);
  return [row, (job) => {
    const now = Date.now() / 1000;
    const active = job.state === "active";
    row.className = job.state;
    setText(label, job.state);
    bar.hidden = !active;
    bar.value = job.progress;
    const lead = active ? `${Math.floor(job.progress)}%` : job.state === "delayed" && `in ${duration(job.run_at - now)}`;
    setText(note, [lead, job.note === "null" ? "" : job.note].filter(Boolean).join(" · "));
    setText(tries, `${job.attempts}/${job.max_attempts}`);
    setText(added, now - job.created_at < 1 ? "now" : `${duration(now - job.created_at)} ago`);
    const end = active ? now : job.finished_at;
    setText(took, job.started_at && end ? duration(end - job.started_at) : "");
    showActions(actions, job);
  }];
}
