// One job in full. Its id is the page's fragment, so that it can be linked to.

import { showActions } from "./actions.js";
import { $, api, duration, el, moment, setText, syncList } from "./page.js";

const LOG_PAGE = 1000;
let shown = { id: "", lines: 0 };

export function setUpPanel(refresh) {
  addEventListener("hashchange", refresh);
  $("job-close").onclick = () => $("job").close();
  $("job").onclick = (event) => {
    if (event.target === $("job") && event.clientX < $("job").getBoundingClientRect().left) $("job").close();
  };
  $("job").onclose = () => history.replaceState(null, "", location.pathname);
}

export async function showPanel() {
  const id = location.hash.slice(1);
  if (!/^[0-9a-f]+$/.test(id)) return $("job").close();
  const job = await api(`jobs/${id}`).catch((error) => { if (error.status !== 404) throw error; });
  if (location.hash !== `#${id}`) return;
  if (!job) {
    history.replaceState(null, "", location.pathname);
    if (!$("job").open) throw new Error("There is no such job. It may have been removed.");
    return $("job").close();
  }
  if (shown.id !== id) {
    shown = { id, lines: 0 };
    $("job-log").replaceChildren();
  }
  showJob(job);
  if (!$("job").open) $("job").showModal();
  await extendLog(shown);
}

function showJob(job) {
  setText($("job-task"), job.task);
  $("job-state").className = `state ${job.state}`;
  setText($("job-state"), job.state);
  showActions($("job-actions"), job);
  $("job-progress").value = job.progress;
  const facts = Object.entries({
    Id: job.id,
    Message: job.message,
    Attempts: `${job.attempts} of ${job.max_attempts}`,
    Priority: `${job.priority}`,
    Timeout: job.timeout && duration(job.timeout),
    "Unique key": job.unique,
    Worker: job.worker,
    Added: moment(job.created_at),
    Due: job.run_at && moment(job.run_at),
    Started: job.started_at && moment(job.started_at),
    Finished: job.finished_at && moment(job.finished_at),
  }).flatMap(([name, value]) => value ? [["dt", name, name], ["dd", name, value]] : []);
  syncList($("job-facts"), facts, ([tag, name]) => tag + name, ([tag]) => {
    const element = el(tag);
    return [element, ([, , text]) => setText(element, text)];
  });
  setText($("job-call"), job.call);
  setText($("job-result"), job.state === "complete" ? job.note : "");
  setText($("job-error"), job.traceback ?? job.error ?? "");
}

async function extendLog(log) {
  const offset = log.lines, box = $("job-log");
  const { lines } = await api(`jobs/${log.id}/log`, { query: { offset, limit: LOG_PAGE } });
  if (log !== shown || log.lines !== offset || !lines.length) return;
  const following = box.scrollHeight - box.scrollTop - box.clientHeight < 5;
  box.append(lines.join("\n") + "\n");
  log.lines += lines.length;
  if (following) box.scrollTop = box.scrollHeight;
  if (lines.length === LOG_PAGE) await extendLog(log);
}
