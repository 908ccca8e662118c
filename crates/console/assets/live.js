// Keeps a page current: asks for it again, and patches only what differs, so that focus stays where it is.

/** When each form that answers a question last came or moved. @type {WeakMap<Element, number>} */
export const movedAt = new WeakMap();

let latest = 0;
let timer = 0;

/**
 * @param {string} text
 * @returns {Document}
 */
export function parse(text) {
  const page = new DOMParser().parseFromString(text, "text/html");
  showLocalTimes(page);
  return page;
}

/** @param {Document} page */
export function showLocalTimes(page) {
  for (const element of page.querySelectorAll("time")) {
    const time = new Date(element.dateTime);
    const isToday = time.toDateString() === new Date().toDateString();
    const day = isToday ? "" : `${time.toLocaleDateString([], { month: "short", day: "numeric" })}, `;
    element.textContent = day + time.toLocaleTimeString([], { hourCycle: "h23" });
  }
}

/**
 * An element with an id is never reused for another, so no button comes to mean something else.
 * @param {Node} node
 * @returns {string}
 */
function identity(node) {
  return node instanceof Element ? `${node.nodeName}#${node.id}` : node.nodeName;
}

/**
 * @param {Node} shown
 * @param {Node} wanted
 */
function patch(shown, wanted) {
  if (shown.isEqualNode(wanted)) return;
  if (!(shown instanceof Element && wanted instanceof Element)) {
    shown.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    // What a person has unfolded stays so.
    if (!wanted.hasAttribute(name) && name !== "open") shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  // Elements are matched among themselves, since moving one would take its focus.
  const children = [...wanted.childNodes];
  const kept = new Set(children.map(identity));
  for (const child of shown.querySelectorAll(":scope > *")) {
    if (!kept.has(identity(child))) child.remove();
  }
  let next = shown.firstChild;
  for (const child of children) {
    while (child instanceof Element && next instanceof Text) next = discard(next);
    if (next && identity(next) === identity(child)) {
      patch(next, child);
      next = next.nextSibling;
    } else {
      shown.insertBefore(child, next);
    }
  }
  while (next) next = discard(next);
}

/**
 * @param {ChildNode} node
 * @returns {ChildNode | null} the one after it
 */
function discard(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

/** @returns {{form: Element, top: number}[]} where the forms that answer questions stand */
function places() {
  return [...document.querySelectorAll("[data-steady]")].map((form) => ({ form, top: form.getBoundingClientRect().top }));
}

/** @param {Document} page */
function show(page) {
  const before = places();
  document.title = page.title;
  for (const region of document.querySelectorAll("[data-live]")) {
    const wanted = page.getElementById(region.id);
    // Rows hold still under a pointer that is about to press one of their buttons.
    const isAimedAt = matchMedia("(hover: hover)").matches && region.querySelector(".rows button:hover");
    if (wanted && !isAimedAt) patch(region, wanted);
  }
  for (const { form, top } of places()) {
    if (!before.some((old) => old.form === form && old.top === top)) movedAt.set(form, performance.now());
  }
}

/**
 * What the console said in an answer that is not the page that was asked for.
 * @param {string} text
 * @returns {string}
 */
export function complaint(text) {
  const said = [...parse(text).querySelectorAll("[data-said]")].map((part) => part.textContent);
  return said.join("\n").trim() || text;
}

/**
 * Brings the page up to date, now and from then on.
 * @param {boolean} isWhole also the parts that cost too much to ask for every second
 */
export async function refresh(isWhole = false) {
  const turn = ++latest;
  clearTimeout(timer);
  const cheaper = document.querySelector(isWhole ? "[data-source]:not([data-live])" : "[data-source]");
  const source = cheaper?.getAttribute("data-source") ?? location.href;
  let trouble = "";
  try {
    const answer = await fetch(source, { signal: AbortSignal.timeout(20_000) });
    const text = await answer.text();
    if (turn !== latest) return;
    if (answer.ok) show(parse(text));
    else trouble = complaint(text);
  } catch {
    if (turn !== latest) return;
    trouble = "The console does not answer, so this page is out of date. Is doorward still running?";
  }
  const lost = document.getElementById("lost");
  if (lost && lost.textContent !== trouble) Object.assign(lost, { hidden: !trouble, textContent: trouble });
  const isCatchingUp = !trouble && document.querySelector("[data-busy]");
  const hasEnded = document.querySelector("main:not(:has(#heading .live)) [data-until-the-end]");
  timer = setTimeout(() => refresh(Boolean(hasEnded)), isCatchingUp ? 50 : document.hidden ? 3000 : 1000);
}
