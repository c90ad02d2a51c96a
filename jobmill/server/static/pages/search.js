// A search of all results, and the box for it that every page has.

import { change, here, link, param } from "../address.js";
import { get } from "../api.js";
import { use } from "../data.js";
import { h } from "../dom.js";
import { bar, card, dotted, empty, heading, jobLink, loaded, notice, pageOf, pager, table, value } from "../parts.js";
import { days, number, t } from "../words.js";
import { tick } from "./new_options.js";

const PAGE = 20;
const MOST_PERIODS = 24;

export default {
  sections: () => [{ path: "search", name: t("Search"), place: 120, all: searchPage }],
};

export function searchForm() {
  const isHere = here().section === "search";
  function onsubmit(event) {
    event.preventDefault();
    const words = event.target.elements.words.value;
    if (isHere) change({ words, page: null });
    else location.hash = link("search", null, { words });
  }
  const label = t("Search all results");
  return h("form.everywhere", { role: "search", onsubmit },
    h("input", { name: "words", value: isHere ? param("words") : "", placeholder: label, "aria-label": label, maxlength: 500 }));
}

let catchingUp = 0;

function searchPage() {
  const asked = pageOf("page", 2 ** 32, PAGE);
  const filters = Object.fromEntries(["words", "meaning", "series", "topic", "since", "until"].map((name) => [name, param(name)]));
  const query = { ...filters, cursor: asked.start, limit: PAGE };
  const found = use("search", query, async ({ signal }) => {
    const answer = await get("search", query, { signal });
    if (answer.behind) catchingUp += 1;
    return answer;
  }, catchingUp);
  const day = (name, label) => h("label.inline", label,
    h("input", { type: "date", value: filters[name], onchange: ({ target }) => change({ [name]: target.value, page: null }) }));
  const meaning = tick(t("By meaning"), null, Boolean(filters.meaning), ({ target }) => change({ meaning: target.checked, page: null }));
  return [
    heading(t("Search"), { about: dotted(filters.words, filters.series, filters.topic), tools: [filters.words && meaning, day("since", t("First day")), day("until", t("Last day"))] }),
    loaded(found, ({ total, counts, results, behind }) => [
      behind > 0 && notice("warn", t("The index is catching up, so some results are still missing.")),
      total === 0 && h("div.card", empty(t("Nothing matches. Ids and results are searched, but not the tickets' own text."))),
      total > 0 && card(t("One match|{n} matches", { n: total }), null,
        table(results, [
          [t("Id"), "id", (result) => jobLink(result.job_id, result.id)],
          [t("Result"), "whole", (result) => value(gist(result))],
        ], (result) => result.job_id),
        pager(pageOf("page", total, PAGE))),
      counts.length > 1 && card(t("Matches over time"), null, overTime(counts.slice(-MOST_PERIODS))),
    ]),
  ];
}

const gist = (result) => (result.summary.length ? result.summary : result.output ?? result.answer ?? result.pred ?? result.error?.message ?? result.status);

function overTime(counts) {
  const most = Math.max(...counts.map(({ count }) => count));
  return table(counts, [
    [t("First day"), "id", ({ start }) => days(start)],
    [t("Matches"), "whole", ({ count }) => [number(count), bar([["busy", count / most]])]],
  ], ({ start }) => start);
}
