// The first page: what needs someone, what has changed, and what is under way.

import { link } from "../address.js";
import { maySubmit } from "../api.js";
import { live } from "../data.js";
import { h } from "../dom.js";
import { card, empty, folded, heading, loaded } from "../parts.js";
import { supplied } from "../screens.js";
import { t } from "../words.js";
import { batchTable } from "../work.js";
import { dropZone } from "./upload.js";

const MOST_NEEDS = 4;
const LATEST = 5;

export default {
  sections: () => [{ path: "", name: t("Home"), place: 100, all: homePage }],
};

function homePage() {
  const needs = supplied("attention").toSorted((a, b) => (b.tone === "bad") - (a.tone === "bad"));
  const shown = needs.slice(0, MOST_NEEDS);
  return [
    heading(t("Home")),
    needs.length > 0 && card(t("Needs attention"), null,
      h("ul.needs", shown.map(need)),
      needs.length > shown.length && folded("needs", t("{n} more", { n: needs.length - shown.length }),
        h("ul.needs", needs.slice(MOST_NEEDS).map(need)))),
    supplied("news"),
    maySubmit() && dropZone("slim"),
    loaded(live("overview"), ({ batches }) => card(t("Latest batches"), batches.length > 0 && h("a", { href: link("batches") }, t("All batches")),
      batches.length ? batchTable(batches.slice(0, LATEST)) : empty(t("No batch yet.")))),
  ];
}

function need({ tone, title, text, href }) {
  return h(`li.${tone}`, { key: `${href} ${title}` }, h("div", href ? h("a.name", { href }, title) : h("span.name", title), text && h("small", text)));
}
