// The twin of on_prefork.py. Its arguments are a serialization and the plan's file.
const cluster = require("node:cluster");
const fs = require("node:fs");

const [serialization, path] = process.argv.slice(2);
const plan = JSON.parse(fs.readFileSync(path, "utf8"));
const seconds = () => performance.now() / 1000;

function burst(peer, count) {
  for (let i = 0; i < count; i++) peer.send(plan.payload);
  if (!count) peer.send(0);
}

function answer() {
  const [down, up] = plan.phases[process.env.PHASE];
  let received = 0;
  process.on("message", () => {
    if (++received < down) return;
    received = 0;
    burst(process, up);
  });
}

function timePhase(phase) {
  const [down, up] = plan.phases[phase];
  const worker = cluster.fork({ PHASE: phase });
  let [received, bursts, ready, warm] = [0, 0, 0, 0];
  worker.on("online", () => {
    ready = seconds();
    burst(worker, down);
  });
  worker.on("message", () => {
    if (++received < up) return;
    received = 0;
    const now = seconds();
    if (warm) bursts++;
    else if (now > ready + plan.seconds / 4) warm = now;
    if (bursts && now > ready + plan.seconds) {
      console.log((bursts * Math.max(down, up)) / (now - warm));
      worker.disconnect();
    } else {
      burst(worker, down);
    }
  });
  if (phase + 1 < plan.phases.length) worker.on("exit", () => timePhase(phase + 1));
}

if (cluster.isPrimary) {
  cluster.setupPrimary({ serialization });
  timePhase(0);
} else {
  answer();
}
