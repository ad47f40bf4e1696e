// The queue as a whole: its counts, its tasks, what is paused, its schedules and its throughput.

import { chooseFilter, chosen, follow } from "./address.js";
import { api } from "./api.js";
import { Chart, period } from "./chart.js";
import { change, Control } from "./control.js";
import { Feed } from "./feed.js";
import { warn } from "./notices.js";
import { $, el, jobLink, setText, syncList } from "./page.js";
import { count, duration, joined, moment, plural, relative, sum } from "./words.js";

const WHOLE_QUEUE = "*";

let stats = null;
let pausing;

export function setUpQueue() {
  pausing = new Control($("pause"), togglePause);
  pausing.offer(false);
  $("task").onchange = () => chooseFilter({ task: $("task").value });
  follow(() => [chosen("state"), chosen("task")], show);
  new Feed([$("states"), $("timetable"), $("hindrances")], async (signal) => {
    stats = await api("stats", { signal });
    show();
  }).refresh();
  setUpThroughput();
}

function show() {
  if (!stats) return;
  showCounts();
  showTasks();
  showPauses();
  syncList($("schedules"), stats.schedules, (schedule) => schedule.task, scheduleRow);
  setText($("no-schedules"), stats.schedules.length ? "" : "No task is periodic.");
  setText($("elsewhere"), `${count(stats.workers.length)} on this queue, over all hosts`);
}

function showCounts() {
  const counts = chosen("task") ? stats.tasks[chosen("task")] : stats.counts;
  const cards = Object.keys(stats.counts).map((state) => ({ state, jobs: counts?.[state] ?? 0 }));
  syncList($("states"), cards, (card) => card.state, ({ state }) => {
    const figure = el("b");
    const button = el("button", { className: state }, el("span", { className: "state" }, state), figure);
    button.onclick = () => showJobs({ state: chosen("state") === state ? "" : state });
    return [button, (card) => {
      setText(figure, count(card.jobs));
      button.ariaPressed = String(state === chosen("state"));
    }];
  });
  setText($("heading"), chosen("state") ? `Jobs: ${chosen("state")}` : "Jobs");
}

// Filters the list, and brings it into view if it begins below the window.
export function showJobs(where) {
  chooseFilter(where);
  if ($("jobs").getBoundingClientRect().top > innerHeight) $("list").scrollIntoView();
}

function showTasks() {
  const names = new Set(["", ...stats.known_tasks, ...stats.paused, chosen("task")]);
  names.delete(WHOLE_QUEUE);
  syncList($("task"), [...names], (name) => name, (name) => {
    const option = new Option("", name);
    return [option, () => setText(option, name ? joined(name, ...remarksOn(name)) : "All tasks")];
  });
  if ($("task").value !== chosen("task")) $("task").value = chosen("task");
}

function remarksOn(task) {
  const staffing = stats.known_tasks.includes(task) ? "no worker" : "unknown";
  return [stats.paused.includes(task) && "paused", !Object.hasOwn(stats.live_tasks, task) && staffing];
}

const isPaused = () => stats.paused.includes(chosen("task") || WHOLE_QUEUE);

function showPauses() {
  pausing.offer(true, `${isPaused() ? "Resume" : "Pause"} ${chosen("task") || "queue"}`);
  const names = stats.paused.map((name) => (name === WHOLE_QUEUE ? "the whole queue" : name));
  const stranded = Object.entries(stats.no_worker).map(([task, jobs]) => `${task} (${plural(jobs, "job")})`);
  setText($("paused"), names.length ? `Paused: ${names.join(", ")}` : "");
  setText($("stranded"), stranded.length ? `No worker has ${stranded.join(", ")}` : "");
}

async function togglePause() {
  const task = chosen("task"), verb = isPaused() ? "resume" : "pause";
  const answer = await change(`${verb} ${task || "the queue"}`, verb, { body: task ? { task } : {} });
  if (answer?.warning) warn(`Paused. ${answer.warning}`);
}

function scheduleRow(first) {
  const timing = el("td", { className: "code dim" }), next = el("td"), last = jobLink("", "");
  const row = el("tr", {}, el("td", { className: "code" }, first.task), next, el("td", {}, last), timing);
  return [row, (schedule) => {
    const overdue = schedule.next_at < stats.as_of - 5;
    setText(timing, schedule.cron ? `${schedule.cron} (${schedule.timezone})` : `every ${duration(schedule.every)}`);
    setText(next, `${overdue ? "overdue: " : ""}${relative(schedule.next_at, stats.as_of)}`);
    next.className = overdue ? "error" : "";
    next.title = moment(schedule.next_at);
    setText(last, schedule.last_job ? relative(schedule.last_at, stats.as_of) : "never");
    if (schedule.last_job) Object.assign(last, { href: `#${schedule.last_job}`, title: moment(schedule.last_at) });
    else last.removeAttribute("href");
  }];
}

function setUpThroughput() {
  const tally = (steps) => ["complete", "failed"]
    .map((state) => `${count(sum(steps.map((step) => step[state])))} ${state}`).join(", ");
  const chart = new Chart($("throughput"), {
    parts: (step) => ({ bad: step.failed, good: step.complete }),
    scale: (jobs) => `${count(jobs)} in ${duration(period().step)}`,
    describe: (step) => tally([step]),
  });
  const feed = new Feed([$("throughput")], async (signal) => {
    const { span, step } = period();
    const { steps } = await api("throughput", { query: { span, step }, signal });
    chart.show(steps, tally(steps));
  }, 2000);
  follow(period, () => feed.refresh());
}
