// Bar charts over the period that is chosen in the address.

import { choose, chosen, follow } from "./address.js";
import { $, el, setText, syncList } from "./page.js";
import { moment, sum } from "./words.js";

const PERIODS = [
  { span: 300, step: 5, name: "5 minutes" },
  { span: 3600, step: 60, name: "1 hour" },
  { span: 86400, step: 1200, name: "1 day" },
];

export const period = () => PERIODS.find(({ span }) => span === Number(chosen("span"))) ?? PERIODS[0];

export function setUpPeriod() {
  $("span").append(...PERIODS.map(({ name, span }) => new Option(name, span)));
  $("span").onchange = () => choose({ span: $("span").value }, { replace: true });
  follow(period, () => { $("span").value = period().span; });
}

export class Chart {
  #summary = el("p", { className: "summary dim" });
  #top = el("span");
  #from = el("span");
  #bars = el("div", { className: "bars", role: "img" });
  #kind;

  // `parts(step)` gives the heights to stack, from the top, by tone. `scale` spells a height, and `describe` a step.
  constructor(section, kind) {
    this.#kind = kind;
    const chart = el("div", { className: "chart" }, this.#top, this.#bars, this.#from, el("span", {}, "now"));
    section.append(this.#summary, chart);
  }

  show(steps, summary) {
    const { parts, scale, describe } = this.#kind, { span, step: width, name } = period();
    const top = roundUp(Math.max(...steps.map((step) => sum(Object.values(parts(step))))));
    const columns = steps.map((step) => ({ top, parts: parts(step), title: `${moment(step.time)}: ${describe(step)}` }));
    setText(this.#summary, summary);
    this.#summary.title = this.#bars.ariaLabel = summary;
    setText(this.#top, scale(top));
    setText(this.#from, `${name} ago`);
    this.#bars.style.setProperty("--columns", span / width);
    syncList(this.#bars, columns, (_, index) => index, column);
  }
}

function column(first) {
  const bars = Object.keys(first.parts).map((className) => el("i", { className }));
  const element = el("div", {}, ...bars);
  return [element, ({ top, parts, title }) => {
    element.title = title;
    for (const bar of bars) {
      const height = parts[bar.className];
      bar.style.height = height ? `max(2px, ${100 * height / top}%)` : "0";
    }
  }];
}

function roundUp(number) {
  if (!(number > 0)) return 1;
  const unit = 10 ** Math.floor(Math.log10(number));
  return Math.ceil(number / unit) * unit;
}
