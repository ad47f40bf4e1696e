// The list of jobs: which are in it, and when that may change.
//
// The list is held while it is under the pointer, has the focus or a tick, or a dialog is open. Its rows then
// stay where they are and go on showing their own jobs, even those that no longer match or exist. A finger
// gives no warning before it lands, so on a touch screen the list is always held.

import { choose, chooseFilter, chosen, filter, follow } from "./address.js";
import { api } from "./api.js";
import { Feed } from "./feed.js";
import { $, isInUse, setText, syncList } from "./page.js";
import { jobRow } from "./row.js";
import { count } from "./words.js";

const PAGE = 25;
const SEARCH_STEPS = 25; // A search stops after so many stretches, and "Older" carries on from there.
const TYPING_PAUSE = 200;

let feed;
let shown = [];
let outdated = true; // The operator has asked for other rows, so these are not held.
let older = null; // where the next page begins
let byTouch = false;

const boxes = () => [...$("jobs").querySelectorAll("input")];

export const tickedJobs = () => boxes().flatMap((box, index) => (box.checked ? [shown[index]] : []));

export function setUpList() {
  feed = new Feed([$("list")], load);
  follow(() => [filter(), chosen("before")], relist);
  setUpSearch();
  $("latest").onclick = relist;
  $("older").onclick = () => {
    if (older && !outdated) choose({ before: older }, { trail: [...history.state ?? [], chosen("before")] });
  };
  $("newer").onclick = () => {
    if (chosen("before")) choose({ before: history.state?.at(-1) }, { trail: history.state?.slice(0, -1) });
  };
  $("jobs").onchange = showTicks;
  $("tick-all").onchange = () => tickAll($("tick-all").checked);
  // A click leaves no focus behind, which would hold the list long after the pointer had gone.
  $("jobs").onmousedown = (event) => {
    if (event.target.closest("a, button, input")) event.preventDefault();
  };
  addEventListener("pointerdown", (event) => { byTouch = event.pointerType === "touch"; });
}

function setUpSearch() {
  const box = $("search");
  let typing;
  box.oninput = () => {
    clearTimeout(typing);
    // One search is one step of the browser's history, however many keys it took.
    const search = () => chooseFilter({ search: box.value.trim() }, { replace: Boolean(chosen("search")) });
    typing = setTimeout(search, TYPING_PAUSE);
  };
  follow(() => chosen("search"), () => {
    if (box.value.trim() !== chosen("search")) box.value = chosen("search");
  });
}

// Until the new rows have come, the old ones cannot be pressed.
function relist() {
  outdated = $("jobs").inert = true;
  tickAll(false);
  feed.refresh();
}

function isHeld() {
  if (outdated || !shown.length) return false;
  return byTouch || isInUse($("jobs")) || tickedJobs().length > 0 || Boolean(document.querySelector("dialog[open]"));
}

async function load(signal) {
  const page = await fetchPage(signal);
  if (isHeld()) {
    showRows(await withNews(shown, page.jobs, signal));
  } else {
    outdated = $("jobs").inert = false;
    showRows(page.jobs);
    showPaging(page);
  }
  const ids = (jobs) => jobs.map((job) => job.id).join();
  $("latest").classList.toggle("unoffered", ids(shown) === ids(page.jobs));
}

// It looks for one job too many, to learn whether a full page is the last.
async function fetchPage(signal) {
  const jobs = [];
  let cursor = chosen("before"), steps = 0;
  do {
    const part = await api("jobs", { query: { ...filter(), cursor, limit: PAGE + 1 - jobs.length }, signal });
    jobs.push(...part.jobs);
    cursor = part.cursor;
  } while (cursor && jobs.length <= PAGE && ++steps < SEARCH_STEPS);
  if (jobs.length > PAGE) return { jobs: jobs.slice(0, PAGE), cursor: jobs[PAGE - 1].id };
  return { jobs, cursor, unsearched: Boolean(cursor) };
}

// The same jobs as they are now. Those that are not among `fresh` are asked for.
async function withNews(jobs, fresh, signal) {
  const known = new Map(fresh.map((job) => [job.id, job]));
  const ids = jobs.map((job) => job.id).filter((id) => !known.has(id)).join();
  if (ids) for (const job of (await api("jobs", { query: { ids }, signal })).jobs) known.set(job.id, job);
  return jobs.map((job) => known.get(job.id) ?? { ...job, state: "removed", version: null, waiting: null, note: "" });
}

function showRows(jobs) {
  const before = shown;
  shown = jobs;
  syncList($("jobs"), jobs, (job) => job.id, jobRow);
  // The pointer may have been on its way to the job that was there.
  jobs.forEach((job, place) => {
    if (before[place] && before[place].id !== job.id) $("jobs").children[place].onMoved();
  });
}

function showPaging({ jobs, cursor, unsearched }) {
  older = cursor;
  const nothing = jobs.length ? "" : "No jobs match.";
  setText($("nothing"), unsearched ? "Older jobs have not been searched yet." : nothing);
  $("newer").ariaDisabled = String(!chosen("before"));
  $("older").ariaDisabled = String(!older);
}

export function tickAll(ticked) {
  for (const box of boxes()) box.checked = ticked && !outdated;
  showTicks();
}

function showTicks() {
  const ticks = tickedJobs().length;
  $("tick-all").checked = ticks > 0;
  $("tick-all").indeterminate = ticks > 0 && ticks < shown.length;
  setText($("scope"), ticks ? `${count(ticks)} ticked:` : "All found:");
}
