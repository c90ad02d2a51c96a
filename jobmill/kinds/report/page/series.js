// One series: a period's report, a topic with its tickets, and the tabs beside those.

import { change, link, param, params } from "../address.js";
import { maySteer, maySubmit } from "../api.js";
import { SLOWLY, live } from "../data.js";
import { h, redraw } from "../dom.js";
import { fieldLabel } from "../messages.js";
import { downloadButtons } from "../pages/download.js";
import { badge, card, empty, heading, loaded, notice, pageOf, pager, select, table, value } from "../parts.js";
import { days, language, percent, t } from "../words.js";
import { doneOf, nameOf, stateBadge, stateOf } from "../work.js";
import { askToMove, correctionsTab, jobNotice, topicTools, translateOffer } from "./corrections.js";
import { current, drawn, newReport, ticketLink } from "./drawing.js";
import { languageName, settingsTab } from "./settings.js";

const TICKETS_A_PAGE = 25;
const NEARBY_PERIODS = 100;

export function seriesPage(name) {
  const making = live("series/settings", { series: name }, SLOWLY);
  const series = {
    name,
    language: param("lang") || language,
    mayEdit: Boolean(making.data) && maySteer({ submitted_by: making.data.owner }),
    href: (query) => link("reports", name, { period: param("period"), lang: param("lang"), ...query }),
  };
  const tabs = [["", t("Report"), reportTab], ["corrections", t("Corrections"), correctionsTab], ["settings", t("Settings"), settingsTab]];
  const [chosen, , tab] = tabs.find(([id]) => id === param("tab")) ?? tabs[0];
  const about = { series: name, topic: param("topic") !== "none" && param("topic") };
  const isThere = making.error?.code !== "not_found";
  return [
    heading(name, {
      parent: { href: link("reports"), text: t("Reports") },
      tools: isThere && [
        h("a.button", { href: link("search", null, about) }, t("Search")),
        maySubmit() && h("a.button", { href: link("ask", null, about) }, t("Ask")),
        newReport(t("Add an export"), { series: name }),
      ],
    }),
    isThere ? [
      h("div.series-tabs", tabs.map(([id, label]) => h("a", { href: series.href({ tab: id }), "aria-current": id === chosen && "page" }, label))),
      underWay(name),
      jobNotice(series),
      h("div.series-tab", { key: chosen }, tab(series, making)),
    ] : loaded(making),
  ];
}

// Exports that aren't counted yet, so that nobody takes the figures for the latest.
function underWay(name) {
  const own = live("overview", {}, SLOWLY).data?.batches.filter((batch) => batch.series === name && batch.is_report) ?? [];
  const isOpen = (batch, place) => batch.state !== "finished" || (batch.report_job && (place === 0 || batch.report_job.state !== "finished"));
  return own.filter(isOpen).map((batch) => {
    const state = stateOf(batch);
    return h(`div.notice.${state.tone}`, { key: batch.id },
      stateBadge(state), " ", h("a", { href: link("batches", batch.id) }, nameOf(batch)), " ",
      batch.state === "finished" ? t("Its tickets aren't all counted here yet.")
        : t("Its tickets aren't counted here yet. {done} of {n} have been read.", { done: doneOf(batch), n: batch.counts.total }));
  });
}

const periodName = ({ id, start, end }) => (start ? days(start, end) : t("Export {id}", { id }));

function reportTab(series, making) {
  const listed = current("series/periods", { series: series.name });
  if (listed.data?.periods.length === 0) return h("div.card", empty(t("No report yet.")));
  const query = { series: series.name, period: param("period"), language: series.language };
  const source = current("series/drawing", { ...query, topic: param("topic") });
  return [
    toolbar(listed.data?.periods ?? [], source, series, making.data?.settings.language),
    loaded(source, (report) => {
      const hrefOf = (topic) => series.href({ period: report.period, topic, unfold: params("unfold") });
      const { topic } = report;
      // Half-counted tickets would give false conclusions.
      if (report.state.is_busy && !topic) return notice("warn", t("A worker is counting this series' tickets. Its report shows when that is done."));
      return [
        report.state.is_busy && notice("warn", t("A worker is at work on this series, so these figures may be incomplete.")),
        param("topic") && topic !== param("topic") && notice("warn", topic
          ? t("The topic of this link has been merged into this one.")
          : t("The topic of this link is no longer there. The edit that made it may have been undone.")),
        topic ? h("div.toolbar", h("a.parent", { href: hrefOf(null) }, t("The whole report")), topicTools(series, report))
          : translateOffer(series, report),
        h("div.trends", { key: topic, lang: report.language }, drawn(report.elements, hrefOf)),
        topic && ticketsCard(series, report),
      ];
    }),
  ];
}

// Its period is that of the figures under it, or else the one that is being read.
function toolbar(periods, source, series, madeIn) {
  const id = source.data?.period ?? (param("period") || periods.find(({ leads }) => leads)?.id);
  const place = periods.findIndex((period) => period.id === id);
  const nearby = periods.slice(Math.max(place - NEARBY_PERIODS, 0), place + NEARBY_PERIODS);
  const choose = (period) => change({ period, page: null });
  const step = (sign, label, to) => h("button", { onclick: () => to && choose(to.id), "aria-label": label, "aria-disabled": !to }, sign);
  const own = madeIn && !/^(English|Korean)\b/.test(madeIn) && [madeIn, languageName(madeIn)];
  const query = { series: series.name, period: id, language: series.language };
  return h("div.toolbar",
    h("div.tools.series-periods",
      step("‹", t("Earlier"), periods[place + 1]),
      select(t("Period"), id, [place < 0 && [id, source.data?.title ?? id], ...nearby.map((period) => [period.id, periodName(period)])], choose),
      step("›", t("Later"), periods[place - 1])),
    !(source.data ? source.data.topic : param("topic")) && h("div.tools",
      select(t("The report's language"), series.language, [["en", "English"], ["ko", "한국어"], own], (lang) => change({ lang: lang !== language && lang })),
      downloadButtons(series.name, [[t("The report as a page"), "series/report.html", `${series.name}-${id}.html`, { query }]], !source.data)));
}

// The tickets that are ticked, which stay so from page to page of one topic.
let ticked = { of: null, ids: new Set() };

function ticketsCard(series, report) {
  const { topic, period, topics, ticket_url: url } = report;
  const page = pageOf("page", topics.find(({ id }) => id === topic)?.count ?? report.unassigned, TICKETS_A_PAGE);
  const source = current("series/tickets", { series: series.name, topic, period, cursor: page.start, limit: TICKETS_A_PAGE });
  const of = JSON.stringify([series.name, topic, period]);
  const { ids } = (ticked = ticked.of === of ? ticked : { of, ids: new Set() });
  const box = ({ id }) => h("input", { type: "checkbox", "aria-label": id, checked: ids.has(id), onchange: () => (ids.delete(id) || ids.add(id), redraw()) });
  const move = h("button", { onclick: () => ids.size && askToMove(series, report, ids), "aria-disabled": !ids.size },
    ids.size ? t("Move one ticket…|Move {n} tickets…", { n: ids.size }) : t("Tick tickets to move them"));
  return card(t("Its tickets"), series.mayEdit && page.total > 0 && move,
    loaded(source, ({ tickets }) => (tickets.length ? h("div.series-tickets", table(tickets, [
      series.mayEdit && [t("Move"), "pick", box],
      [t("Id"), "id", ({ id, date }) => [ticketLink(id, url), h("small", date && days(date))]],
      [t("Summary"), "whole", ticketCell],
    ])) : empty(t("It has no tickets in this period.")))),
    pager(page));
}

function ticketCell({ summary, excerpt, by, fields, placed_by: placedBy, chance, moved }) {
  const who = moved ? t("Moved here by a person")
    : { classifier: t("Placed by the classifier, {share} sure", { share: percent(chance ?? 0) }), words: t("Placed by its own words") }[placedBy];
  return [
    summary?.length ? value(summary) : excerpt ? value(excerpt) : h("span.muted", t("Its summary is no longer kept.")),
    h("div.chips",
      who && badge("busy", who),
      Object.entries({ ...by, ...fields }).map(([name, text]) => text && badge("quiet", fieldLabel(name, text)))),
  ];
}
