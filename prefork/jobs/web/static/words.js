// Numbers and times as people read them. Nothing here asks the browser what time it is: its clock may be wrong.

const UNITS = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"], [0.001, "ms"]];

export const count = (number) => number.toLocaleString("en-US", { maximumFractionDigits: 1 });

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function duration(seconds) {
  const [size, unit] = UNITS.find(([least]) => seconds >= least) ?? UNITS.at(-1);
  const amount = Math.max(0, seconds) / size;
  return `${count(amount < 10 ? amount : Math.round(amount))} ${unit}`;
}

export function relative(time, now) {
  if (Math.abs(time - now) < 1) return "now";
  return time < now ? `${duration(now - time)} ago` : `in ${duration(time - now)}`;
}

export const moment = (time) => new Date(time * 1000).toLocaleString();

// The part of an id that no other job has. The search box finds a job by it.
export const shortId = (id) => id.slice(0, 14);

export const joined = (...parts) => parts.filter(Boolean).join(" · ");

export const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
