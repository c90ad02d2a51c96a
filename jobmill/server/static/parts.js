// Small pieces that several pages share.

import { change, here, link, param, params } from "./address.js";
import { h, redraw } from "./dom.js";
import { explainRefusal } from "./messages.js";
import { dateAndTime, fromNow, number, t } from "./words.js";

const SHORT_CHARACTERS = 500;
const SHORT_LINES = 8;
const TYPING_MS = 300;

export const badge = (tone, text) => h(`span.badge.${tone}`, text);
export const notice = (tone, ...content) => h(`div.notice.${tone}`, content);
export const empty = (...content) => h("p.empty", content);
export const ago = (moment) => moment && h("time", { datetime: moment, title: dateAndTime(moment) }, fromNow(moment));
export const dotted = (...items) => items.filter(Boolean).map((item, place) => [place > 0 && " · ", item]);
export const unbroken = (id) => h("span.unbroken", id);
export const sessionLink = (id) => h("a", { href: link("sessions", id) }, id);
export const jobLink = (id, text = id) => h("a", { href: link("jobs", id) }, text);

// Where the page that was drawn last belongs, for the menu to mark.
export let parentAddress;

export function heading(title, { parent, about, tools, state } = {}) {
  parentAddress = parent?.href;
  document.title = `${title} · jobmill`;
  return h("div.heading",
    h("div",
      parent && h("a.parent", { href: parent.href }, parent.text),
      h("div.named", h("h1", { tabindex: -1 }, title), state),
      about && h("p.muted", about)),
    h("div.tools", tools));
}

export function card(title, tools, ...content) {
  return h("section.card", h("div.head", h("h2", title), h("div.tools", tools)), content);
}

// Whether it is open is in the address, under `name`.
export function folded(name, summary, ...content) {
  const open = params("unfold").includes(name);
  const onclick = (event) => {
    event.preventDefault();
    change({ unfold: [...params("unfold").filter((other) => other !== name), !open && name] }, { replace: true });
  };
  return h("details", { open }, h("summary", { onclick }, summary), content);
}

// What `draw` makes of the data, or why there is none. In an outage the last data stays, under a banner.
export function loaded({ data, error }, draw) {
  if (error && !(data && error.isOutage)) return notice("bad", explainRefusal(error));
  return data === undefined ? h("p.empty.loading", t("Loading…")) : draw(data);
}

// For a page whose very heading comes from the data.
export const loadedPage = (id, source, draw) => [!source.data && source.error && heading(id), loaded(source, draw)];

export function facts(...pairs) {
  return h("dl.facts", pairs.map((pair) => pair?.[1] && h("div", h("dt", pair[0]), h("dd", pair[1]))));
}

// A column is [heading, class, cell]. On a phone each row becomes a block, laid out by class.
export function table(rows, columns, keyOf = (row) => row.id) {
  const shown = columns.filter(Boolean);
  return h("table",
    h("thead", h("tr", shown.map(([name, style]) => h(`th.${style}`, { scope: "col" }, h("span", name))))),
    h("tbody", rows.map((row) => h("tr", { key: keyOf(row) },
      shown.map(([name, style, cell]) => h(`td.${style}`, { "data-label": name }, cell(row)))))));
}

export function select(label, value, options, choose) {
  return h("select", { "aria-label": label, value, onchange: (event) => choose(event.target.value) },
    options.filter(Boolean).map(([value, text]) => h("option", { key: value, value }, text)));
}

let typing;

// An input's handlers, which pass its text on once the typing has stopped.
export function typed(take) {
  const { path } = here();
  function oninput({ target }) {
    if (typing?.target !== target) endTyping();
    clearTimeout(typing?.timer);
    typing = { target, pass: () => here().path === path && take(target.value), timer: setTimeout(endTyping, TYPING_MS) };
  }
  return { oninput, onchange: endTyping };
}

export function endTyping() {
  const last = typing;
  typing = null;
  clearTimeout(last?.timer);
  last?.pass();
}

addEventListener("popstate", () => (typing = null));

export function searchBox(label) {
  const search = (q) => q === param("q") || change({ q, page: null }, { typing: true });
  return h("input", { type: "search", value: param("q"), placeholder: label, "aria-label": label, maxlength: 200, ...typed(search) });
}

// `name` is the page number's name in the address.
export function pageOf(name, total, size) {
  const last = Math.max(Math.ceil(total / size), 1);
  const page = Math.min(Math.max(Math.floor(Number(param(name))) || 1, 1), last);
  return { name, page, last, total, start: (page - 1) * size, stop: Math.min(page * size, total) };
}

export function turnButton(label, isOn, changes) {
  function onclick({ target }) {
    if (!isOn) return;
    change(changes);
    const section = target.closest("section");
    if (section.getBoundingClientRect().top < 0) section.scrollIntoView();
  }
  return h("button", { onclick, "aria-disabled": !isOn }, label);
}

export function pager({ name, page, last, total, start, stop }) {
  const onchange = ({ target }) => change({ [name]: target.value });
  return last > 1 && h("div.pager",
    h("span.muted", t("{first}–{last} of {n}", { first: start + 1, last: stop, n: total })),
    h("div.tools",
      turnButton(t("Previous"), page > 1, { [name]: page > 2 && page - 1 }),
      h("input", { type: "number", min: 1, max: last, value: String(page), "aria-label": t("Page"), onchange }),
      h("span.muted", `/ ${number(last)}`),
      turnButton(t("Next"), page < last, { [name]: page + 1 })));
}

const opened = new Set();

export function shortened(text) {
  const start = text.slice(0, SHORT_CHARACTERS).split("\n").slice(0, SHORT_LINES).join("\n");
  return start.length < text.length ? `${start.replace(/[\ud800-\udbff]$/, "")}…` : text;
}

// Long text is cut with a mark, and opens in place.
export function prose(text) {
  const [short, isOpen] = [shortened(text), opened.has(text)];
  const onclick = () => (opened.delete(text) || opened.add(text), redraw());
  return h("div.text", isOpen ? text : short, short !== text && [" ",
    h("button.link", { onclick, "aria-expanded": String(isOpen) },
      isOpen ? t("Show less") : t("Show all {n} characters", { n: text.length }))]);
}

// Any JSON value, so that a user's own kind shows with no code of its own.
export function value(given, text = prose) {
  if (typeof given === "string") return text(given);
  const members = given && typeof given === "object" ? Object.entries(given) : [];
  if (!members.length) return h("span.text", JSON.stringify(given));
  if (members.length > 50) return text(JSON.stringify(given, null, 1));
  return Array.isArray(given)
    ? h("ul.lines", given.map((item) => h("li", value(item, text))))
    : h("dl.value", members.map(([name, item]) => [h("dt", name), h("dd", value(item, text))]));
}

// Each part is [tone, share of the whole].
export function bar(parts, attributes = { "aria-hidden": true }) {
  let x = 0;
  return h("svg.bar", attributes, parts.map(([tone, share]) => {
    x += 100 * share;
    return share > 0 && h(`rect.${tone}`, { x: `${x - 100 * share}%`, width: `${100 * share}%`, height: "100%" });
  }));
}
