// A server's requests over time: their rate, latency, queue and refusals. The master keeps the history.

import { follow } from "./address.js";
import { api } from "./api.js";
import { Chart, period } from "./chart.js";
import { Feed } from "./feed.js";
import { $ } from "./page.js";
import { count, duration, joined, sum } from "./words.js";

const perSecond = (amount, step) => amount / Math.max(step.seconds, 1);
const total = (steps, read) => sum(steps.map(read));
const highest = (steps, read) => Math.max(0, ...steps.map(read));
const latency = (step) => (step?.p99 ? `p50 ${duration(step.p50)} · p99 ${duration(step.p99)}` : "No requests");

function refusals(steps) {
  const causes = new Set(steps.flatMap((step) => Object.keys(step.refusals)));
  const tally = (cause) => `${count(total(steps, (step) => step.refusals[cause] ?? 0))} ${cause.replace("_", " ")}`;
  return joined(...[...causes].map(tally)) || "None";
}

// By the id of each chart's section. `summarise` is given all the steps.
const KINDS = {
  requests: {
    parts: (step) => ({ bad: perSecond(step.errors, step), good: perSecond(step.requests - step.errors, step) }),
    scale: (rate) => `${count(rate)} a second`,
    describe: (step) => `${count(step.requests)} requests, ${count(step.errors)} with 5xx`,
    summarise(steps) {
      const latest = steps.slice(-2), seconds = total(latest, (step) => step.seconds);
      const rate = perSecond(total(latest, (step) => step.requests), { seconds });
      return `${count(rate)}/s · ${count(total(steps, (step) => step.errors))} with 5xx`;
    },
  },
  latency: {
    parts: (step) => ({ faint: step.p99 - step.p50, plain: step.p50 ?? 0 }),
    scale: duration,
    describe: latency,
    summarise: (steps) => latency(steps.slice(-2).findLast((step) => step.p99)),
  },
  waiting: {
    parts: (step) => ({ wary: step.queue }),
    scale: (length) => `${count(length)} waiting`,
    describe: (step) => `up to ${count(step.queue)} waiting, p99 ${duration(step.wait_p99 ?? 0)}`,
    summarise(steps) {
      const [length, wait] = ["queue", "wait_p99"].map((name) => highest(steps, (step) => step[name]));
      return `Up to ${count(length)} · p99 ${duration(wait)}`;
    },
  },
  refusals: {
    parts: (step) => ({ bad: sum(Object.values(step.refusals)) }),
    scale: (refused) => `${count(refused)} in ${duration(period().step)}`,
    describe: (step) => refusals([step]),
    summarise: refusals,
  },
};

export function setUpTraffic() {
  const charts = Object.entries(KINDS).map(([id, kind]) => [new Chart($(id), kind), kind]);
  const feed = new Feed([$("traffic")], async (signal) => {
    const { steps } = await api("history", { query: { span: period().span }, signal });
    for (const [chart, kind] of charts) chart.show(steps, kind.summarise(steps));
  }, 2000);
  follow(period, () => feed.refresh());
}
