// Buttons that change something. One press is one action, and it is the action that the button showed.

import { api, outcomeOf } from "./api.js";
import { refreshAll } from "./feed.js";
import { raiseNotices, warn } from "./notices.js";
import { $, setText } from "./page.js";

// For so long after a button has moved or changed its meaning, a press was meant for what was there before.
const SETTLING = 600;

export class Control {
  #button;
  #offered = true;
  #busy = false;
  #settling = null;

  constructor(button, act) {
    this.#button = button;
    button.onclick = async (event) => {
      if (event.detail > 1 || button.ariaDisabled === "true") return;
      this.#setBusy(true);
      try {
        await act();
      } finally {
        this.#setBusy(false);
      }
    };
  }

  offer(offered, label = this.#button.textContent) {
    const before = this.#button.textContent;
    if (before && offered && (label !== before || !this.#offered)) this.settle();
    setText(this.#button, label);
    this.#offered = offered;
    this.#show();
  }

  settle() {
    clearTimeout(this.#settling);
    this.#settling = setTimeout(() => {
      this.#settling = null;
      this.#show();
    }, SETTLING);
    this.#show();
  }

  #setBusy(busy) {
    this.#busy = busy;
    this.#show();
  }

  // A button that was `disabled` would lose the focus.
  #show() {
    this.#button.ariaDisabled = String(!this.#offered || this.#busy || this.#settling !== null);
    this.#button.classList.toggle("unoffered", !this.#offered);
  }
}

// Returns the answer, or nothing if it failed. `what` completes "Could not …".
export async function change(what, path, options) {
  const answer = await api(path, { method: "POST", ...options }).catch((error) => {
    warn(`Could not ${what}. ${outcomeOf(error)}`);
  });
  await refreshAll();
  return answer;
}

const agreeing = new Control($("agree"), () => $("question").close("agreed"));
$("decline").onclick = () => $("question").close();

// Whether the operator agrees. The focus begins on the button that does nothing.
export function ask({ question, subject, consequence, verb }) {
  const dialog = $("question");
  if (dialog.open) return Promise.resolve(false);
  setText($("question-text"), question);
  setText($("question-subject"), subject);
  setText($("question-consequence"), consequence);
  agreeing.offer(true, verb);
  agreeing.settle();
  dialog.returnValue = "";
  dialog.showModal();
  raiseNotices();
  return new Promise((resolve) => { dialog.onclose = () => resolve(dialog.returnValue === "agreed"); });
}

// A key that is held down presses a button once.
addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter") event.preventDefault();
});
