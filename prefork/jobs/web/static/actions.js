// The buttons that change a job, for the list and for the panel.

import { api, el, syncList } from "./page.js";

const ACTIONS = [
  { label: "Run now", states: ["delayed"], method: "POST", path: "/retry" },
  { label: "Retry", states: ["complete", "failed", "cancelled"], method: "POST", path: "/retry" },
  { label: "Cancel", states: ["queued", "delayed", "active"], method: "POST", path: "/cancel" },
  { label: "Delete", states: ["complete", "failed", "cancelled"], method: "DELETE", path: "", ask: true },
];

export function showActions(parent, job) {
  const offered = ACTIONS.filter((action) => action.states.includes(job.state));
  syncList(parent, offered, (action) => job.id + action.label, (action) => {
    const onclick = () => {
      if (action.ask && !confirm(`Delete this ${job.task} job and its log?`)) return;
      change(`jobs/${job.id}${action.path}`, { method: action.method });
    };
    return [el("button", { onclick }, action.label)];
  });
}

export async function change(path, options) {
  const failure = await api(path, options).then(() => null, (error) => error.message);
  dispatchEvent(new CustomEvent("changed", { detail: failure }));
}
