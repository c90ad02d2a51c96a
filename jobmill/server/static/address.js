// All that chooses what is shown lives in the address, as in #/batches/ID?q=refund&page=2&y=640.

import { redraw } from "./dom.js";

const SETTLE_MS = 150;
const RESTORE_MS = 30_000;

// Unlike decodeURIComponent, this accepts an address that was cut short.
const decoded = (part) => new URLSearchParams(`_=${part.replace(/[+&]/g, encodeURIComponent)}`).get("_");

export function here() {
  const [, path, search] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash);
  const [section, id = ""] = path.split("/").map(decoded);
  return { path, section, id, query: new URLSearchParams(search) };
}

export const param = (name) => here().query.get(name) ?? "";
export const params = (name) => here().query.getAll(name);

// Lists repeat their name, and what is empty is left out.
export function pairs(values) {
  return Object.entries(values).flatMap(([name, value]) =>
    [value].flat().filter((one) => one || one === 0).map((one) => [name, one]));
}

export function link(section, id, query = {}) {
  const search = String(new URLSearchParams(pairs(query)));
  return `#/${section}${id ? `/${encodeURIComponent(id)}` : ""}${search && `?${search}`}`;
}

function write(changes, replace) {
  const { section, id, query } = here();
  const current = Object.fromEntries([...query.keys()].map((name) => [name, query.getAll(name)]));
  const address = link(section, id, { ...current, ...changes });
  if (address !== location.hash) history[replace ? "replaceState" : "pushState"](null, "", address);
}

export function go(section, id, query) {
  location.hash = link(section, id, query);
}

let typedIn, restoring, settling, isAway;

// Each change is a step for Back, and so is a whole run of `typing`. With `replace`, it is none.
export function change(changes, { replace = false, typing = false } = {}) {
  const box = typing && String(Object.keys(changes));
  noteScroll();
  write(changes, replace || box === typedIn);
  if (!replace) typedIn = box || null;
  redraw();
}

function noteScroll() {
  clearTimeout(settling);
  if (!restoring && !isAway) write({ y: Math.round(scrollY) || null }, true);
}

function arrive() {
  clearTimeout(settling);
  [typedIn, restoring] = [null, { y: Number(param("y")) || 0, until: performance.now() + RESTORE_MS }];
  redraw();
}

// Called after each drawing, since the page grows to its height as its data comes. While
// something else `standsIn` for the page, as signing in does, the place is kept for later.
export function restoreScroll(isLoaded, standsIn) {
  if (isAway && !standsIn) arrive();
  isAway = standsIn;
  if (!restoring || isAway) return;
  scrollTo(0, restoring.y);
  const isThere = Math.abs(scrollY - restoring.y) < 2;
  if (!restoring.y || (isThere && isLoaded) || performance.now() > restoring.until) restoring = null;
}

history.scrollRestoration = "manual";
addEventListener("popstate", arrive);
addEventListener("click", noteScroll, true);
addEventListener("scroll", () => {
  clearTimeout(settling);
  settling = setTimeout(noteScroll, SETTLE_MS);
});
for (const name of ["wheel", "pointerdown", "keydown"]) addEventListener(name, () => (restoring = null), { passive: true });
arrive();
