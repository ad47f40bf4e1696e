// The buttons that change one job, for the list and for the panel.
//
// Each action keeps its own place, whether it is offered or not, so no other can slide under the pointer.
// It is sent with the version of the job that was on show at the press, and the server refuses any other.

import { ask, change, Control } from "./control.js";
import { el } from "./page.js";
import { shortId } from "./words.js";

const FINISHED = ["complete", "failed", "cancelled"];
const MOST_SHOWN = 300;

// `warning` returns what to ask first, if anything.
export const ACTIONS = {
  retry: {
    label: (job) => (job.state === "delayed" ? "Run now" : "Retry"),
    fits: (job) => FINISHED.includes(job.state) || (job.state === "delayed" && job.run_at !== null),
    warning: (job) => FINISHED.includes(job.state) && {
      question: `Run this ${job.state} job again?`,
      consequence: "Whatever it has done already will be done again.",
      verb: "Run it again",
    },
    request: (job) => ({ method: "POST", path: `jobs/${job.id}/retry` }),
  },
  cancel: {
    label: () => "Cancel",
    fits: (job) => ["queued", "delayed", "active"].includes(job.state),
    warning: (job) => job.state === "active" && {
      question: "Kill this running job?",
      consequence: "It stops wherever it is, and may leave its work half done.",
      verb: "Kill it",
    },
    request: (job) => ({ method: "POST", path: `jobs/${job.id}/cancel` }),
  },
  remove: {
    label: () => "Delete",
    fits: (job) => FINISHED.includes(job.state),
    warning: (job) => ({
      question: `Delete this ${job.state} job?`,
      consequence: "Its result and its log go with it.",
      verb: "Delete it",
    }),
    request: (job) => ({ method: "DELETE", path: `jobs/${job.id}` }),
  },
};

// Puts the buttons in `parent`. `show` tells them which job is on show, and `settle` that they have moved.
export function addActions(parent) {
  let shown;
  const controls = Object.entries(ACTIONS).map(([name, action]) => {
    const button = parent.appendChild(el("button", { className: name }));
    return [action, new Control(button, () => perform(action, shown))];
  });
  return {
    show(job) {
      shown = job;
      for (const [action, control] of controls) control.offer(action.fits(job), action.label(job));
    },
    settle() {
      for (const [, control] of controls) control.settle();
    },
  };
}

async function perform(action, job) {
  const call = job.call.length > MOST_SHOWN ? `${job.call.slice(0, MOST_SHOWN)}…` : job.call;
  const warning = action.warning(job);
  if (warning && !(await ask({ ...warning, subject: `${call}\n${shortId(job.id)}` }))) return;
  const { method, path } = action.request(job);
  await change(`${action.label(job).toLowerCase()} ${call}`, path, { method, query: { version: job.version } });
}
