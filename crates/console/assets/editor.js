// The rule editor: colours the text, has each draft reviewed, and saves only a text whose review is shown.

import { post, tell } from "./actions.js";
import { complaint, parse } from "./live.js";

const form = /** @type {HTMLFormElement} */ (document.getElementById("editor"));
const text = /** @type {HTMLTextAreaElement} */ (document.getElementById("text"));
const mark = /** @type {HTMLInputElement} */ (form.elements.namedItem("mark"));
const save = /** @type {HTMLButtonElement} */ (document.getElementById("save"));
const ink = /** @type {HTMLElement} */ (document.getElementById("ink"));
const review = /** @type {HTMLElement} */ (document.getElementById("review"));
const firstError = /** @type {HTMLElement} */ (document.getElementById("first-error"));

const TOKENS = /("(?:[^"\\]|\\.)*"|'[^']*'|#.*|^\s*\[\[?[\w.:-]+\]\]?)/;

let saved = text.value;
let reviewed = text.value;
let isSaving = false;
let latest = 0;
let timer = 0;

/** @returns {DOMStringMap} what the console said of the text that it last reviewed */
function outcome() {
  return document.getElementById("outcome")?.dataset ?? {};
}

/**
 * @param {string} line
 * @returns {HTMLElement}
 */
function coloured(line) {
  const row = document.createElement("div");
  line.split(TOKENS).forEach((part, place) => {
    const className = part.startsWith("#") ? "comment" : /^["']/.test(part) ? "string" : "section";
    row.append(place % 2 ? Object.assign(document.createElement("span"), { className, textContent: part }) : part);
  });
  return row;
}

function draw() {
  const rows = text.value.split("\n").map(coloured);
  const isCurrent = reviewed === text.value;
  for (const remark of isCurrent ? review.querySelectorAll("button") : []) {
    const row = rows[Number(remark.dataset.line) - 1];
    if (!row || row.dataset.what) continue;
    row.dataset.what = remark.dataset.what;
    row.className = remark.classList.contains("refused") ? "refused" : "held";
  }
  ink.replaceChildren(...rows);
  const first = isCurrent ? review.querySelector(".remark.refused strong")?.textContent : "";
  Object.assign(firstError, { hidden: !first, textContent: first ?? "" });
  const needsTrust = outcome().needsTrust === "true";
  save.textContent = needsTrust ? "Save and trust" : "Save";
  save.disabled = isSaving || !isCurrent || outcome().canSave !== "true" || (text.value === saved && !needsTrust);
}

/** The review may be off the screen. */
function tellOfSave() {
  const [done, why] = [review.querySelector("#saved"), review.querySelector(".conflict h2, .remark.refused strong")];
  if (done) tell(done.textContent ?? "", review.querySelector(".notice.held:not(.remark)") ? "held" : "allowed");
  else tell(`Not saved. ${why?.textContent ?? (save.hidden ? "A daemon's console changes no file." : "Nothing has changed.")}`, "refused");
}

/** A text that was typed just now is reviewed first. */
async function saveByKey() {
  if (reviewed !== text.value) await submit(false);
  if (!save.disabled && !save.hidden) await submit(true);
  else if (!isSaving) tellOfSave();
}

/** @param {boolean} toSave */
async function submit(toSave) {
  // A review sent during a save would take that save for somebody else's change.
  if (isSaving) return;
  const [turn, sent] = [++latest, text.value];
  clearTimeout(timer);
  isSaving = toSave;
  draw();
  const answer = await post(form, { save: String(toSave) });
  if (turn !== latest) return;
  isSaving = false;
  const shown = parse(answer.text).getElementById("outcome");
  if (shown) {
    review.replaceChildren(shown);
    reviewed = sent;
    if (outcome().saved === "true") [saved, mark.value] = [sent, outcome().mark ?? ""];
    if (toSave) tellOfSave();
  } else {
    tell(complaint(answer.text), "refused");
  }
  draw();
  if (toSave && sent !== text.value) await submit(false);
}

/** @param {number} line from 1 */
function goTo(line) {
  const lines = text.value.split("\n").slice(0, line);
  const end = lines.join("\n").length;
  text.focus();
  text.setSelectionRange(end - (lines.at(-1)?.trimStart().length ?? 0), end);
  ink.children[line - 1]?.scrollIntoView({ block: "nearest" });
}

text.addEventListener("input", () => {
  draw();
  clearTimeout(timer);
  timer = setTimeout(() => submit(false), 300);
});

form.addEventListener("submit", (event) => {
  event.preventDefault();
  void submit(true);
});

review.addEventListener("click", ({ target }) => {
  const button = target instanceof Element ? target.closest("button") : null;
  if (button?.id === "merged") {
    [mark.value, saved] = [outcome().mark ?? "", ""];
    void submit(false);
  } else if (button) {
    goTo(Number(button.dataset.line));
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "s" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  void saveByKey();
});

addEventListener("beforeunload", (event) => {
  if (text.value !== saved) event.preventDefault();
});

draw();
