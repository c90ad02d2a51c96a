// A batch's results. The server searches them a bounded step at a time, and only a page is drawn.

import { change, param } from "../address.js";
import { get } from "../api.js";
import { use } from "../data.js";
import { h } from "../dom.js";
import { fieldLabel } from "../messages.js";
import { card, empty, jobLink, loaded, pageOf, pager, searchBox, select, table } from "../parts.js";
import { percent, t } from "../words.js";
import { ended, outcome, statusName, wordsOf } from "../work.js";

const PAGE = 25;
const STATUSES = ["succeeded", "failed", "skipped", "cancelled"];

export function resultsCard(batch) {
  const [shown, words] = [param("show"), wordsOf(batch.kind)];
  const search = {
    q: param("q").trim(), field: param("field"), status: STATUSES.includes(shown) && shown,
    flagged: shown === "flagged", ...words.search?.(shown, batch),
  };
  const matches = Object.values(search).some(Boolean) && useMatches(batch, search);
  const found = matches?.isCurrent ? matches.data : { indexes: [], exact: [], searched: 0 };
  const page = pageOf("page", matches ? found.indexes.length : batch.counts.total, PAGE);
  // While a search is on its way to a later page, the earlier ones aren't shown in passing.
  const isEarly = matches && found.searched !== null && Number(param("page")) > page.last;
  const places = Array.from({ length: isEarly ? 0 : page.stop - page.start }, (_, place) => page.start + place);
  const index = matches ? places.map((place) => found.indexes[place]) : places;
  const filters = words.filters ?? [["flagged", t("Flagged")], ...STATUSES.map((status) => [status, statusName(status)])];
  return card(words.results ?? (batch.kind === "summarize" ? t("Summaries") : t("Results")),
    [
      search.field && h("button", { onclick: () => change({ field: null, page: null }), title: t("Remove this filter") }, `${fieldLabel(...search.field.split(/=(.*)/s))} ✕`),
      select(t("Filter"), shown, [["", t("All results")], ...filters], (show) => change({ show, page: null })),
      searchBox(t("Search by id or words")),
    ],
    h("p.muted.count", { role: "status" }, matches && count(found, batch)),
    matches?.error && loaded(matches, () => null),
    index.length > 0 && loaded(useResults(batch, index), ({ results, isPartial }) => [
      results.length > 0 && resultTable(results, batch),
      !isPartial && results.length < index.length && batch.state !== "finished"
        && empty(t("One job on this page hasn't ended yet.|{n} jobs on this page haven't ended yet.", { n: index.length - results.length })),
    ]),
    !isEarly && pager(page));
}

const version = (batch) => `${batch.position} ${ended(batch)}`;

// Large results take several replies.
function useResults(batch, index) {
  const path = `batches/${batch.id}/results`;
  const source = use(path, index, async ({ signal }) => {
    const results = [];
    for (let cursor = 0; cursor !== null;) {
      const page = await get(path, { index, cursor }, { signal });
      results.push(...page.results);
      cursor = page.next_cursor;
    }
    return { results };
  }, version(batch));
  // As matches come in, the rows that are still among them stay.
  const kept = index.map((one) => source.earlier?.results.find((result) => result.job_id === `${batch.id}.${one}`)).filter(Boolean);
  return source.isCurrent || source.error || !kept.length ? source : { data: { results: kept, isPartial: true } };
}

// Those whose id is the search itself come first.
function useMatches(batch, search) {
  return use("matches", [batch.id, search], async ({ signal, partly }) => {
    let [exact, others, cursor] = [[], [], 0];
    while (true) {
      const page = await get(`batches/${batch.id}/matches`, { ...search, cursor }, { signal });
      const isExact = new Set(page.exact);
      exact = exact.concat(page.exact);
      others = others.concat(page.indexes.filter((index) => !isExact.has(index)));
      const found = { indexes: exact.concat(others), exact, searched: (cursor = page.next_cursor) };
      if (cursor === null) return found;
      partly(found);
    }
  }, version(batch));
}

function count({ indexes: { length: n }, searched }, batch) {
  if (searched !== null) return t("Searching… {n} found in the first {share}", { n, share: percent(searched / (batch.counts.total || 1)) });
  return n ? t("One match|{n} matches", { n }) : t("Nothing matches. Ids and results are searched, but not the tickets' own text.");
}

function resultTable(results, batch) {
  const chip = (name, given) => h("button.chip", {
    onclick: () => change({ field: `${name}=${typeof given === "string" ? given : JSON.stringify(given)}`, page: null }),
    title: t("Show only these"),
  }, fieldLabel(name, given));
  return table(results, [
    [t("Id"), "id", (result) => jobLink(result.job_id, result.id)],
    wordsOf(batch.kind).columnBefore,
    [batch.kind === "summarize" ? t("Summary") : t("Result"), "whole", (result) => outcome(result, chip)],
    wordsOf(batch.kind).columnAfter,
  ], (result) => result.job_id);
}
