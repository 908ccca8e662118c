// Wires every page: its buttons, dialogs, search and keys.

import { post, tell } from "./actions.js";
import { complaint, movedAt, refresh, showLocalTimes } from "./live.js";

/** A press so soon after a question came or moved was aimed at something else. */
const REACTION_MS = 500;

/** The forms that were sent, until the page shows what came of that. @type {WeakSet<HTMLFormElement>} */
const busy = new WeakSet();

/**
 * @param {HTMLFormElement} form
 * @param {HTMLButtonElement} button
 */
async function act(form, button) {
  if (busy.has(form)) return;
  busy.add(form);
  form.ariaBusy = "true";
  const hadFocus = form.contains(document.activeElement);
  const { ok, text } = await post(form, button.name ? { [button.name]: button.value } : {});
  form.ariaBusy = null;
  const trouble = form.querySelector("[data-trouble]");
  // A grant that is in vain says so in a note that begins with "but".
  if (trouble instanceof HTMLElement && (!ok || text.includes("\nbut "))) {
    const className = `notice ${ok ? "held" : "refused"}`;
    Object.assign(trouble, { hidden: false, className, textContent: ok ? text : complaint(text) });
  } else {
    form.closest("dialog")?.close();
    if (ok) tell(text, text.includes("\n") ? "held" : "allowed");
    else tell(complaint(text), "refused");
  }
  await refresh(true);
  busy.delete(form);
  if (hadFocus && document.activeElement === document.body) {
    document.getElementById("main")?.focus({ preventScroll: true });
  }
}

/** @param {HTMLElement} button */
function openDialog({ dataset }) {
  const dialog = document.getElementById(dataset.opens ?? "");
  if (!(dialog instanceof HTMLDialogElement)) return;
  for (const input of dialog.querySelectorAll("input")) {
    if (input.type === "checkbox") input.checked = dataset[input.name] === "true";
    else input.value = dataset[input.name] ?? "";
  }
  dialog.querySelector("[data-trouble]")?.setAttribute("hidden", "");
  dialog.showModal();
}

/** @param {HTMLFormElement} form */
function search(form) {
  const fields = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
  history.replaceState(null, "", `?${new URLSearchParams(fields)}`);
  void refresh();
}

document.addEventListener("submit", (event) => {
  const { target: form, submitter: button } = event;
  if (!(form instanceof HTMLFormElement) || event.defaultPrevented) return;
  if (button instanceof HTMLButtonElement && button.formMethod === "dialog") return;
  event.preventDefault();
  if (form.id === "search") search(form);
  else if (button instanceof HTMLButtonElement) void act(form, button);
});

document.addEventListener("click", (event) => {
  if (!(event.target instanceof HTMLButtonElement)) return;
  const { target: button, detail: clicks } = event;
  const moved = button.form && movedAt.get(button.form);
  if (clicks > 1) {
    // The first click has done it, and since then another button may have come to lie there.
    event.preventDefault();
  } else if (clicks > 0 && moved && event.timeStamp - moved < REACTION_MS) {
    event.preventDefault();
    tell("That question moved just now, so it was not answered. Read it, and press again.", "held");
  } else if (button.dataset.opens) {
    openDialog(button);
  }
});

document.addEventListener("input", ({ target }) => {
  const isField = target instanceof HTMLInputElement || target instanceof HTMLSelectElement;
  if (isField && target.form?.id === "search") search(target.form);
});

document.addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.closest("input, select, textarea, dialog");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const target = document.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
  if (!(target instanceof HTMLElement)) return;
  event.preventDefault();
  target.focus();
  target.click();
});

document.addEventListener("visibilitychange", () => void refresh());
// A name can pass to a later run, and the page must stay with the one that its buttons act on.
const address = document.querySelector("[data-address]")?.getAttribute("data-address");
if (address) history.replaceState(null, "", address + location.search + location.hash);
document.getElementById("zone")?.setAttribute("value", String(-new Date().getTimezoneOffset()));
showLocalTimes(document);
void refresh();
