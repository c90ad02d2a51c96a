// Buttons that change something, and the questions that they ask first.

import { refresh } from "./data.js";
import { h, redraw } from "./dom.js";
import { discard, form } from "./forms.js";
import { explainRefusal } from "./messages.js";
import { t } from "./words.js";

const SETTLE_MS = 800;
const TOAST_MS = 8000;
const SLIP_PX = 8;
const FINGER_PX = 60;

let isActing = false;
let question = null;
let toast = null;
let isWatching = false;
let places = new Map();
const sliding = new Map();

// An action changes what is under the pointer, so for a moment no button takes a click or a key.
async function act(run) {
  if (isActing) return;
  isActing = true;
  redraw();
  const settled = new Promise((wake) => setTimeout(wake, SETTLE_MS));
  try {
    const outcome = await run();
    if (typeof outcome === "string") say(outcome);
  } catch (error) {
    say(explainRefusal(error));
  }
  await Promise.all([refresh(), settled]);
  isActing = false;
  redraw();
}

// A finger that is on its way would land on what has just slid under it. So a button that has moved,
// or has taken another's place, is off for a moment.
function watchPlaces() {
  isWatching = false;
  const before = places;
  places = new Map([...document.querySelectorAll("[data-action]")].map((button) => {
    const { x, y } = button.getBoundingClientRect();
    return [button.dataset.action, { x: x + scrollX, y: y + scrollY }];
  }));
  for (const [id, place] of places) {
    const isNear = (other, pixels) => Math.hypot(other.x - place.x, other.y - place.y) <= pixels;
    const hasSlid = before.has(id) ? !isNear(before.get(id), SLIP_PX) : [...before.values()].some((old) => isNear(old, FINGER_PX));
    if (!hasSlid) continue;
    clearTimeout(sliding.get(id));
    sliding.set(id, setTimeout(() => (sliding.delete(id), redraw()), SETTLE_MS));
    redraw();
  }
}

// If `run` gives a text, that is shown. aria-disabled, unlike disabled, leaves the focus in place.
// `id` tells it from other buttons with its label.
export function action(label, run, { style = "", name, id = name ?? label, isOff = false } = {}) {
  if (!isWatching) queueMicrotask(watchPlaces);
  isWatching = true;
  isOff ||= sliding.has(id);
  const onclick = (event) => isOff || event.detail > 1 || act(run);
  const onkeydown = (event) => event.repeat && event.key === "Enter" && event.preventDefault();
  return h(`button.${style}`, { onclick, onkeydown, "data-action": id, "aria-label": name, "aria-disabled": isActing || isOff }, label);
}

export function say(message) {
  const mine = (toast = { message });
  setTimeout(() => toast === mine && ((toast = null), redraw()), TOAST_MS);
  redraw();
}

// A form in a dialog. With one `field` in place of `fields`, `run` gets only its text.
export function ask(asked) {
  question = { ...asked, id: `question ${performance.now()}`, opener: document.activeElement };
  redraw();
}

addEventListener("popstate", () => document.querySelector("dialog")?.close());

export function dialogAndToast() {
  return [question && dialog(question), h("div.toast", { role: "status" }, toast && h("p", toast.message))];
}

function dialog(asked) {
  const { id, title, text, field, fields = field ? [{ name: "answer", ...field }] : [], confirm, style, opener } = asked;
  const close = () => question === asked && document.querySelector("dialog").close();
  async function run(values) {
    const outcome = await asked.run(field ? values.answer : values);
    close();
    act(() => {});
    return outcome;
  }
  function onclose() {
    discard(id);
    if (question === asked) question = null;
    if (!opener.isConnected && !question) document.querySelector("h1")?.focus({ preventScroll: true });
    redraw();
  }
  queueMicrotask(() => asked.isShown || ((asked.isShown = true), document.querySelector("dialog").showModal()));
  return h("dialog", { key: id, onclose, "aria-labelledby": "dialog-title" },
    h("h2", { id: "dialog-title" }, title),
    text && h("div", typeof text === "function" ? text() : text),
    form(id, { fields, submit: confirm, style, run, tools: h("button", { type: "button", onclick: close }, t("Go back")) }));
}
