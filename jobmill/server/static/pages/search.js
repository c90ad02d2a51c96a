// A search of all results, and the box for it that every other page has.

import { go, here, link, param } from "../address.js";
import { get, maySubmit } from "../api.js";
import { use } from "../data.js";
import { h } from "../dom.js";
import { tick } from "../forms.js";
import * as kinds from "../kinds.js";
import { KEEP, fieldLabel } from "../messages.js";
import { badge, card, empty, heading, loaded, notice, pageOf, pager, prose, table } from "../parts.js";
import { days, number, t } from "../words.js";
import { outcome } from "../work.js";
import { columnChart, shifted } from "./columns.js";
import { filterBar, filters, narrow, narrowTo, ticketLinks, topicName } from "./filters.js";

const PAGE = 20;
const MOST_PERIODS = 60;

export default {
  sections: () => [{ path: "search", name: t("Search"), place: 120, all: searchPage }],
  sentences: () => [
    [/^There is no letter or digit to search for\./, t("There is no letter or digit to search for.")],
    [/No day is both since \S+ and until \S+\./, t("The first day is after the last day.")],
    [/^No ticket of this series has the topic .*/, t("No ticket of this series has this topic. It may have been merged into another.")],
    [/^A topic belongs to a series\..*/, t("Choose the series that this topic belongs to.")],
    [/^.* needs? the extra `(\w+)`.*/s, t("This needs jobmill's extra “{a}”. Ask whoever runs jobmill to install it.", KEEP)],
  ],
};

function box(label, value, search, ...more) {
  const onsubmit = (event) => (event.preventDefault(), search(event.target.elements.words.value.trim()));
  return [{ role: "search", onsubmit }, h("input", { name: "words", value, placeholder: label, "aria-label": label, maxlength: 500 }), more];
}

export const searchForm = () => here().section !== "search"
  && h("form.everywhere", ...box(t("Search all results"), "", (words) => go("search", null, { words })));

// Rises while the index is behind, so that the search is repeated.
let catchingUp = 0;

function searchPage() {
  const words = param("words");
  const byMeaning = Boolean(words && param("meaning"));
  const query = { ...filters(), words, meaning: byMeaning, cursor: pageOf("page", 2 ** 32, PAGE).start, limit: PAGE };
  const found = use("search", query, async ({ signal }) => {
    const answer = await get("search", query, { signal, patient: byMeaning });
    if (answer.behind) catchingUp += 1;
    return answer;
  }, catchingUp);
  const choose = ({ target }) => narrow({ meaning: target.checked, words: target.form.elements.words.value.trim() });
  return [
    heading(t("Search"), { about: t("Find summaries and other results, of any age.") }),
    h("section.card",
      h("form.asking", ...box(t("Words or an id"), words, (given) => narrow({ words: given }),
        h("button.primary", t("Search")),
        tick(t("By meaning"), t("Also finds other words and other languages."), param("meaning"), choose))),
      filterBar()),
    byMeaning && !found.data && !found.error
      ? h("p.empty.loading", t("Comparing meanings. The first time, this can take a few minutes."))
      : loaded(found, (data) => matches(data, words, byMeaning)),
  ];
}

function matches(found, words, byMeaning) {
  const { total, counts, behind } = found;
  const title = byMeaning ? t("One result is near in meaning|The {n} nearest in meaning", { n: total }) : t("One match|{n} matches", { n: total });
  const isNarrowed = words || Object.values(filters()).flat().length > 0;
  return [
    behind > 0 && notice("warn", t("The index is catching up, so some results are still missing.")),
    total === 0 && h("div.card", empty(isNarrowed
      ? t("Nothing matches. Ids and results are searched, but not the tickets' own text.")
      : t("There is nothing to search yet. Summarize some tickets first."))),
    counts.length > 1 && overTime(found),
    total > 0 && card(title, kinds.ask && maySubmit() && h("a", { href: link("ask", null, filters()) }, t("Ask a question instead")),
      resultTable(found), pager(pageOf("page", total, PAGE))),
  ];
}

function overTime({ counts, period }) {
  const step = (sign) => ({ day: { days: sign }, week: { days: 7 * sign }, month: { months: sign } })[period];
  const [amounts, { since, until }] = [new Map(counts.map(({ start, count }) => [start, count])), filters()];
  const columns = [];
  for (let start = counts.at(-1).start; start >= counts[0].start && columns.length < MOST_PERIODS; start = shifted(start, step(-1))) {
    const end = shifted(shifted(start, step(1)), { days: -1 });
    const within = { since: since > start ? since : start, until: until < end ? until : end };
    const href = amounts.has(start) && link("search", null, { words: param("words"), meaning: param("meaning"), ...filters(), ...within });
    columns.unshift({ label: days(within.since, within.until), amount: amounts.get(start) ?? 0, href });
  }
  const unit = { day: t("By day"), week: t("By week"), month: t("By month") }[period];
  return card(t("Matches over time"), h("span.muted", unit),
    columnChart(columns, number),
    !param("series") && h("small", t("A ticket that no report has read counts on the day it was summarized.")));
}

function resultTable({ results, days: dates }) {
  return table(results.map((result, place) => ({ ...result, day: dates[place] })), [
    [t("Id"), "id", (result) => ticketLinks(result, result.metadata.url, param("series"))],
    [t("Result"), "whole", (result) => (result.erased ? h("p.muted", t("Its text has been erased.")) : [
      result.topic_name && h("button.link.name", { title: t("Show only these"), onclick: () => narrow({ topic: result.topic }) },
        topicName(param("series"), result.topic) ?? result.topic_name),
      !result.summary.length && typeof result.excerpt === "string" && prose(result.excerpt),
      outcome(result, chip),
    ])],
    [t("Date"), "figure.muted.bare", ({ day }) => day && days(day)],
  ], (result) => result.job_id);
}

function chip(name, given) {
  const text = fieldLabel(name, given);
  return typeof given === "object" ? badge("quiet", text)
    : h("button.chip.quiet", { title: t("Show only these"), onclick: () => narrowTo(name, given) }, text);
}
