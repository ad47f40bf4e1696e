// Calls to the JSON API. None is ever repeated here, since a change that got no answer may have been made.

const PATIENCE = 20_000;

// The API refused. Any other error means that it was not heard from.
export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export async function api(path, { method = "GET", query = {}, body, signal } = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  // Relative, to work under a proxy's prefix. From `location`, since fetch refuses a URL with a password.
  const url = new URL(`api/${path}?${new URLSearchParams(given)}`, location.origin + location.pathname);
  const signals = [AbortSignal.timeout(PATIENCE), signal].filter(Boolean);
  const response = await fetch(url, { method, body: JSON.stringify(body), signal: AbortSignal.any(signals) })
    .catch(() => null);
  const answer = await response?.json().catch(() => null);
  signal?.throwIfAborted();
  if (answer && response.ok) return answer;
  if (answer?.error) throw new Refusal(answer.error, response.status);
  throw new Error(`The server does not answer${response && !response.ok ? ` (${response.status})` : ""}.`);
}

// For a change that failed. With a store that is down or a lost answer, nobody knows whether it was made.
export function outcomeOf(error) {
  const refused = error instanceof Refusal && error.status < 500;
  return refused ? error.message : `${error.message} It may have been done all the same: look before you try again.`;
}
