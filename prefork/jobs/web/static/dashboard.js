// Starts the page. The master's status says whether there are requests to show, or jobs, or both.

import { api } from "./api.js";
import { setUpBulk } from "./bulk.js";
import { setUpPeriod } from "./chart.js";
import { setUpFailures } from "./failures.js";
import { Feed } from "./feed.js";
import { setUpList } from "./list.js";
import { $, setText } from "./page.js";
import { setUpPanel } from "./panel.js";
import { setUpQueue } from "./queue.js";
import { setUpTraffic } from "./traffic.js";
import { joined } from "./words.js";
import { showWorkers } from "./workers.js";

const SET_UP = {
  server: [setUpTraffic],
  queue: [setUpQueue, setUpFailures, setUpList, setUpBulk, setUpPanel],
};
let started = null;

async function load(signal) {
  const status = await api("status", { signal });
  start(Object.keys(SET_UP).filter((side) => (side === "queue" ? status.store : "http" in status.pools)));
  setText($("condition"), status.state);
  $("condition").className = `state ${status.state}`;
  setText($("about"), joined(status.app, status.store?.replace(/^sqlite:.*\//, ""), `master ${status.pid}`));
  $("about").title = status.store ?? "";
  showWorkers(status.workers);
}

function start(sides) {
  if (started) {
    if (started.join() !== sides.join()) location.reload(); // Another kind of server has taken the address.
    return;
  }
  started = sides;
  for (const side of sides) {
    for (const part of document.querySelectorAll(`.needs-${side}`)) part.hidden = false;
    for (const setUp of SET_UP[side]) setUp();
  }
}

setUpPeriod();
new Feed([$("master"), $("staff")], load).refresh();
