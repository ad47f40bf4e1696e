// Retrying, cancelling or deleting many jobs: those that are ticked, or else all that the filter finds.
//
// The count comes first. Ticked jobs are sent with their versions. A filter is worked through in batches,
// from the cursor and the time that the count gave, which leave out whatever has come or run since.

import { ACTIONS } from "./actions.js";
import { filter } from "./address.js";
import { api, outcomeOf } from "./api.js";
import { ask, Control } from "./control.js";
import { refreshAll } from "./feed.js";
import { tickAll, tickedJobs } from "./list.js";
import { inform, warn } from "./notices.js";
import { $, setText } from "./page.js";
import { count, joined, plural, sum } from "./words.js";

const MOST_NAMED = 5;
const WORDS = {
  retry: { verb: "Retry", doing: "Retrying", done: "Retried" },
  cancel: { verb: "Cancel", doing: "Cancelling", done: "Cancelled" },
  remove: { verb: "Delete", doing: "Deleting", done: "Deleted" },
};

export function setUpBulk() {
  const controls = Object.keys(WORDS).map((action) => new Control($(`${action}-many`), async () => {
    for (const control of controls) control.offer(false);
    await offer(action).catch((error) => {
      if (error.name !== "AbortError") warn(`Could not count the jobs. ${error.message}`);
    });
    for (const control of controls) control.offer(true);
  }));
}

async function offer(action) {
  const ticked = tickedJobs(), { verb } = WORDS[action];
  const plan = ticked.length ? planForTicked(action, ticked) : await planForFilter(action, filter());
  const total = sum(Object.values(plan.states));
  if (!total) return inform(`None of these jobs can be ${WORDS[action].done.toLowerCase()}.`);
  const agreed = await ask({
    question: `${verb} ${plural(total, "job")}?`,
    subject: plan.subject,
    consequence: consequenceOf(action, plan),
    verb: `${verb} ${plural(total, "job")}`,
  });
  if (agreed) await carryOut(action, plan.body, total);
}

function planForTicked(action, ticked) {
  const jobs = ticked.filter((job) => (action === "remove" ? job.version : ACTIONS[action].fits(job)));
  const states = {};
  for (const { state } of jobs) states[state] = (states[state] ?? 0) + 1;
  const lines = jobs.slice(0, MOST_NAMED).map((job) => job.call);
  if (jobs.length > MOST_NAMED) lines.push(`and ${jobs.length - MOST_NAMED} more`);
  const ids = Object.fromEntries(jobs.map((job) => [job.id, job.version]));
  return { states, subject: lines.join("\n"), body: { ids } };
}

async function planForFilter(action, where) {
  const { states, cursor, as_of } = await whileWorking("Counting…", (signal) => (
    api("jobs/count", { query: { ...where, action }, signal })
  ));
  const terms = Object.entries(where).filter(([, value]) => value).map(([name, value]) => `${name}: ${value}`);
  const subject = terms.join("\n") || "The whole queue, with no filter";
  return { states, subject, anyState: !where.state, body: { ...where, cursor, as_of } };
}

function consequenceOf(action, { states, anyState }) {
  const parts = Object.entries(states).map(([state, jobs]) => `${count(jobs)} ${state}`);
  const kills = action !== "retry" && (states.active || (anyState && (states.queued || states.delayed)));
  return [
    `${joined(...parts)}.`,
    kills && "Any that is running will be killed.",
    action === "retry" && "Each runs from its start, and does again whatever it has done already.",
    action === "remove" && "Their results and logs go with them.",
  ].filter(Boolean).join(" ");
}

async function carryOut(action, body, total) {
  const { doing, done } = WORDS[action];
  let changed = 0, { cursor } = body;
  const tally = () => `${count(changed)} of ${plural(total, "job")}`;
  try {
    // A batch that has been sent is seen through, so that the tally is true.
    await whileWorking(doing, async (signal) => {
      do {
        setText($("working-text"), `${doing}: ${tally()}`);
        $("working-bar").value = changed / total;
        const step = await api(`jobs/${action}`, { method: "POST", body: { ...body, cursor } });
        changed += step.changed;
        cursor = step.cursor;
      } while (cursor && !signal.aborted);
    });
    if (cursor) warn(`${done} ${tally()}, and then you stopped it.`);
    else if (changed < total) warn(`${done} ${tally()}. The others had changed, or could not be ${done.toLowerCase()}.`);
    else inform(`${done} ${plural(changed, "job")}.`);
  } catch (error) {
    warn(`${done} ${tally()}, and could not go on. ${outcomeOf(error)}`);
  }
  tickAll(false);
  refreshAll();
}

// Shows a progress bar for as long as `work(signal)` takes. Its Stop button aborts the signal.
async function whileWorking(text, work) {
  const stopping = new AbortController();
  $("stop").onclick = () => stopping.abort();
  setText($("working-text"), text);
  $("working-bar").removeAttribute("value");
  $("working").hidden = false;
  try {
    return await work(stopping.signal);
  } finally {
    $("working").hidden = true;
  }
}
