// The frame round every page, and the choice of page by the address.

import "./all.js";
import { dialogAndToast } from "./actions.js";
import { here, link, restoreScroll } from "./address.js";
import { maySubmit, session, tryToken } from "./api.js";
import { dropErased, dropUnused, isLoaded, live, staleness } from "./data.js";
import { h, onRedraw, redraw, show } from "./dom.js";
import { Mistake, form } from "./forms.js";
import KOREAN from "./ko.json" with { type: "json" };
import { explainRefusal } from "./messages.js";
import { searchForm } from "./pages/search.js";
import { takeFiles } from "./pages/upload.js";
import { badge, heading, loaded, notice, parentAddress } from "./parts.js";
import { supplied } from "./screens.js";
import { language, number, speak, t, timeOfDay } from "./words.js";

const LONGEST_PRESS_MS = 600;

const sectionHere = () => supplied("sections").find(({ path }) => path === here().section) ?? { all: nowhere };
const nowhere = () => [heading(t("No such page")), notice("warn", explainRefusal({ code: "not_found", message: "" }))];

let shownPath = here().path;

function draw() {
  const { path, id } = here();
  const me = session.isRefused ? null : live("me");
  session.caller = me?.data;
  dropErased(me);
  const { all, one } = sectionHere();
  const page = me ? loaded(me, () => (id && one ? one(id) : all())) : signInPage();
  dropUnused();
  const stale = staleness();
  document.documentElement.lang = language;
  holdHeights(!isLoaded());
  show(document.querySelector("#app"),
    header(),
    h("div.outage", { role: "alert" }, stale && outage(stale)),
    session.caller && menu(),
    h(`main.${stale ? "stale" : ""}`, { key: `${path} ${Boolean(me)}` }, page),
    dialogAndToast());
  // A screen reader then announces the new page, and the keyboard starts from its top.
  if (!me) shownPath = null;
  else if (shownPath !== path && document.querySelector("h1")) {
    shownPath = path;
    document.querySelector("h1").focus({ preventScroll: true });
  }
  restoreScroll(isLoaded(), !me);
}

// Data goes as soon as the address changes. Until the new has come, nothing closes up over its place.
function holdHeights(isLoading) {
  const boxes = [...document.querySelectorAll("main, main .card")];
  const heights = boxes.map((box) => (isLoading ? `${box.getBoundingClientRect().height}px` : ""));
  boxes.forEach((box, place) => (box.style.minHeight = heights[place]));
}

function header() {
  const { caller } = session;
  const skip = (event) => (event.preventDefault(), document.querySelector("h1")?.focus());
  return h("header",
    h("a.skip", { href: "#", onclick: skip }, t("Skip to the content")),
    h("a.brand", { href: "#/" }, h("img", { src: "static/icon.svg", alt: "", width: 24, height: 24 }), "jobmill"),
    caller && searchForm(),
    h("div.tools",
      !caller && languageButton(),
      maySubmit() && h("a.button.primary", { href: link("new") }, t("Upload")),
      caller && h("button.menu", { popovertarget: "menu" }, t("Menu"))));
}

// It stands beside the page where there is room, and on a phone it opens over it.
function menu() {
  const { caller } = session;
  const listed = supplied("sections").filter(({ name }) => name).toSorted((a, b) => a.place - b.place);
  const current = parentAddress?.split(/[/?]/)[1] ?? here().section;
  const groups = Map.groupBy(listed, ({ place }) => Math.floor(place / 100));
  const titles = { 2: t("Unattended"), 3: t("Agents and tests"), 4: t("System") };
  const roles = { read: t("may read"), submit: t("may submit"), admin: t("admin") };
  const onclick = ({ target, currentTarget }) => target.closest("a, button") && currentTarget.togglePopover(false);
  return h("nav", { id: "menu", popover: "auto", onclick },
    [...groups].map(([group, sections]) => h("div",
      titles[group] && h("small", titles[group]),
      sections.map(({ path, name, count }) => h("a", { href: link(path), "aria-current": path === current && "page" },
        name, count > 0 && badge("warn", number(count)))))),
    h("div.account",
      caller.name && h("small", `${caller.name} · ${roles[caller.role]}`),
      languageButton(),
      caller.name && h("button.plain", { onclick: signOut }, t("Sign out"))));
}

function languageButton() {
  const [code, name] = language === "ko" ? ["en", "English"] : ["ko", "한국어"];
  return h("button.plain", { lang: code, onclick: () => (localStorage.setItem("language", code), setLanguage(code)) }, name);
}

function setLanguage(chosen) {
  speak(chosen, chosen === "ko" ? KOREAN : {});
  redraw();
}

// Loading the page anew leaves nothing of the session in memory.
function signOut() {
  sessionStorage.clear();
  location.reload();
}

function outage({ error, since }) {
  return h("p",
    h("strong", explainRefusal(error?.isOutage ? error : { code: "no_answer", message: "" })), " ",
    since && t("What you see is from {time}.", { time: timeOfDay(since) }));
}

function signInPage() {
  const token = {
    name: "token", label: t("API token"), type: "password", required: true, pattern: "\\s*[!-~]+\\s*",
    autocomplete: "current-password", mount: (input) => input.focus(),
  };
  const run = (values) => tryToken(values.token).catch((error) => {
    throw error.code === "unauthorized" ? new Mistake(t("That token was refused."), "token") : error;
  });
  return h("div.card.sign-in",
    heading(t("Sign in"), { about: t("Whoever runs jobmill can give you a token. It is kept only in this tab.") }),
    form("sign in", { fields: [token], submit: t("Sign in"), style: "primary.wide", run }));
}

// A file can be dropped anywhere. Otherwise a near miss would make the browser leave the page.
addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.toggle("dragging", maySubmit());
});
addEventListener("dragleave", () => document.body.classList.remove("dragging"));
addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  document.body.classList.remove("dragging");
  if (maySubmit()) takeFiles([...event.dataTransfer.files], sectionHere().ofDrop?.(here().id));
});

// Pressing a button ends the typing in a box, which can move that button before it is let go.
let pressed = null;

function release() {
  clearTimeout(pressed);
  pressed = null;
  redraw();
}

addEventListener("mousedown", () => (pressed ??= setTimeout(release, LONGEST_PRESS_MS)));
// A tick box tells of its change only after the click, and a drawing in between would undo that.
addEventListener("click", ({ target }) => (target.matches("input") ? setTimeout(release) : release()));

onRedraw(() => pressed || draw());
setInterval(redraw, 1000);
setLanguage(localStorage.getItem("language") ?? (navigator.language.startsWith("ko") ? "ko" : "en"));
