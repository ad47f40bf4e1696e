// One job in full. Its id is the page's fragment, so that it can be linked to.

import { addActions } from "./actions.js";
import { closeJob, follow, openJob } from "./address.js";
import { api } from "./api.js";
import { Feed } from "./feed.js";
import { raiseNotices } from "./notices.js";
import { $, el, jobLink, setText, syncList } from "./page.js";
import { waitOf } from "./row.js";
import { duration, moment, shortId } from "./words.js";

const LOG_PAGE = 1000;
const isId = (text) => /^[0-9a-f]{40}$/.test(text);

let buttons;
let linesShown = 0;

export function setUpPanel() {
  const dialog = $("job"), feed = new Feed([$("job-body"), $("job-state")], load);
  follow(openJob, () => {
    $("question").close();
    if (openJob()) open();
    else dialog.close();
    feed.refresh();
  });
  $("job-close").onclick = closeJob;
  dialog.onclose = () => {
    if (!dialog.open) closeJob();
  };
  dialog.onclick = (event) => {
    // The second click of a double click on a job's link lands beside the panel.
    if (event.target === dialog && event.detail === 1 && event.clientX < dialog.offsetLeft) closeJob();
  };
}

function open() {
  linesShown = 0;
  for (const part of ["job-log", "job-actions"]) $(part).replaceChildren();
  buttons = addActions($("job-actions"));
  showInstead("Loading…");
  if (!$("job").open) $("job").showModal();
  $("job").focus(); // and not its first button, which Space would press
  raiseNotices();
}

async function load(signal) {
  const id = openJob();
  if (!id) return;
  try {
    if (!isId(id)) return showInstead("There is no such job. The link may be cut short or have something added.");
    showJob(await api(`jobs/${id}`, { signal }));
    await extendLog(id, signal);
  } catch (error) {
    if (error.status !== 404) throw error;
    showInstead(error.message);
  }
}

// Shows a message in place of the job, or with none, the job.
function showInstead(message) {
  setText($("job-absent"), message);
  for (const part of ["job-body", "job-state", "job-actions"]) $(part).hidden = Boolean(message);
  if (message) setText($("job-task"), "Job");
}

function showJob(job) {
  showInstead("");
  setText($("job-task"), job.task);
  $("job-state").className = `state ${job.state}`;
  setText($("job-state"), job.state);
  buttons.show(job);
  $("job-progress").value = job.progress;
  const terms = factsOf(job).flatMap(([name, value]) => [["dt", name, name], ["dd", name, value]]);
  syncList($("job-facts"), terms, ([tag, name]) => tag + name, ([tag]) => {
    const element = el(tag);
    return [element, ([, , text]) => setText(element, text)];
  });
  syncList($("job-before"), job.waiting?.jobs ?? [], (id) => id, (id) => [jobLink(id, shortId(id))]);
  setText($("job-call"), job.call);
  setText($("job-result"), job.state === "complete" ? job.note : "");
  setText($("job-error"), job.traceback ?? job.error ?? "");
}

function factsOf(job) {
  return Object.entries({
    Id: job.id,
    Status: waitOf(job),
    Message: job.message,
    Attempts: `${job.attempts} of ${job.max_attempts}`,
    Priority: `${job.priority}`,
    Timeout: job.timeout && duration(job.timeout),
    "Unique key": job.unique,
    Worker: job.worker,
    Added: moment(job.created_at),
    Due: job.run_at && moment(job.run_at),
    Expires: job.expires_at && moment(job.expires_at),
    Started: job.started_at && moment(job.started_at),
    Finished: job.finished_at && moment(job.finished_at),
  }).filter(([, value]) => value);
}

async function extendLog(id, signal) {
  const box = $("job-log");
  const { lines } = await api(`jobs/${id}/log`, { query: { offset: linesShown, limit: LOG_PAGE }, signal });
  const runs = lines.length ? (await api(`jobs/${id}/runs`, { signal })).runs : [];
  const following = box.scrollHeight - box.scrollTop - box.clientHeight < 5;
  const headings = new Map(runs.map((run, index) => [run.line, runHeading(run, index)]));
  for (const line of lines) {
    if (headings.has(linesShown)) box.append(headings.get(linesShown));
    box.append(`${line}\n`);
    linesShown += 1;
  }
  if (following) box.scrollTop = box.scrollHeight;
  if (lines.length === LOG_PAGE) await extendLog(id, signal);
}

function runHeading(run, index) {
  return el("b", { className: "run" }, `Run ${index + 1} · attempt ${run.attempt} · ${moment(run.started_at)}`);
}
