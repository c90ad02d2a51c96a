// The page that holds one report. What the reader chooses is in its address, for Back and a reload.

import { h, show } from "../dom.js";
import { language, speak } from "../words.js";
import { reportView } from "./view.js";

const [embedded, korean] = ["report", "korean"].map((id) => JSON.parse(document.getElementById(id).textContent));
const query = () => new URLSearchParams(location.hash.slice(1));

const address = {
  param: (name) => query().get(name) ?? "",
  // A run of typing is one step for Back.
  change(changes, { replace, typing = false } = {}) {
    const chosen = Object.entries({ ...Object.fromEntries(query()), ...changes }).filter(([, value]) => value);
    const isSameStep = replace || (typing && history.state?.typing);
    history[isSameStep ? "replaceState" : "pushState"](replace ? history.state : { typing }, "", `#${new URLSearchParams(chosen)}`);
  },
};

let drawView;

function drawReport() {
  const isKorean = (address.param("lang") || navigator.language).startsWith("ko");
  speak(...(isKorean ? ["ko", korean] : ["en"]));
  document.documentElement.lang = language;
  const [lang, name] = isKorean ? ["en", "English"] : ["ko", "한국어"];
  show(document.querySelector("main"),
    h("header", h("h1", embedded.suite), h("button.link", { lang, onclick: () => (address.change({ lang }, { replace: true }), drawReport()) }, name)),
    h("div", { mount: (element) => (drawView = reportView(element, embedded, address)) }));
  drawView();
}

drawReport();
addEventListener("popstate", drawReport);
