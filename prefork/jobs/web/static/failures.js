// Failed jobs, grouped by task and error. A group leads to its jobs in the list, where they can be retried at once.

import { chosen, follow } from "./address.js";
import { api } from "./api.js";
import { Feed } from "./feed.js";
import { $, el, isInUse, setText, syncList } from "./page.js";
import { showJobs } from "./queue.js";
import { count, plural, relative } from "./words.js";

export function setUpFailures() {
  const feed = new Feed([$("failing")], load, 3000);
  follow(() => chosen("task"), () => feed.refresh());
}

async function load(signal) {
  const { groups, jobs, as_of: now } = await api("failures", { query: { task: chosen("task") }, signal });
  const items = groups.map((group) => ({ ...group, now })), list = $("failures");
  setText($("failure-count"), jobs ? `The newest ${plural(jobs, "failed job")}` : "None");
  if (!isInUse(list)) return syncList(list, items, (group) => group.kind, groupButton);
  for (const button of list.children) button.update(items.find((group) => group.kind === button.key));
}

function groupButton(first) {
  const jobs = el("b"), error = el("span", { className: "error" }), last = el("span", { className: "dim" });
  const button = el("button", {}, jobs, el("span", { className: "code" }, first.task), error, last);
  return [button, (group) => {
    setText(jobs, count(group?.jobs ?? 0));
    if (!group) return;
    setText(error, group.error);
    setText(last, relative(group.last_at, group.now));
    button.title = group.error;
    button.onclick = () => showJobs({ state: "failed", task: group.task, search: group.search.trim() });
  }];
}
