// Trend reports: what has changed in each series, and the report that follows a batch.

import { action } from "../actions.js";
import { link } from "../address.js";
import { maySteer } from "../api.js";
import { SLOWLY, live } from "../data.js";
import { h } from "../dom.js";
import { list, useList } from "../lists.js";
import { downloadButtons } from "../pages/download.js";
import { card, dotted, empty, heading, loaded, notice, pageOf, pager } from "../parts.js";
import { dateAndTime, dollars, language, t } from "../words.js";
import { batchTable, errorLine, retry, stateOf, steering } from "../work.js";
import { editSentences } from "./corrections.js";
import { current, drawn, newReport } from "./drawing.js";
import { intakeSentences, newReportForm } from "./new.js";
import { seriesPage } from "./series.js";

const SERIES_A_PAGE = 8;

export default {
  sections: () => [
    { path: "reports", name: t("Reports"), place: 110, all: reportsPage, one: seriesPage, ofDrop: (series) => ({ make: "report", series }) },
  ],
  news,
  sentences: () => [...intakeSentences(), ...editSentences()],
  endOf,
  ofBatch: (batch) => batch.is_report && reportOfBatch(batch),
  ofUpload: newReportForm,
};

const allSeries = () => live("series", {}, SLOWLY);

function news() {
  const series = allSeries().data?.series ?? [];
  const more = series.length - SERIES_A_PAGE;
  return [
    ...series.slice(0, SERIES_A_PAGE).map(newsCard),
    more > 0 && h("p", h("a", { href: link("reports", null, { page: 2 }) }, t("One more series|{n} more series", { n: more }))),
  ];
}

function newsCard(series) {
  const source = current("series/news", { series, language });
  const { title, tickets, state } = source.data ?? {};
  return h("div.trends", { key: series }, h("section.card",
    h("div.head",
      h("h2", h("a", { href: link("reports", series) }, t("What changed in {series}", { series }))),
      source.data && h("p", dotted(title, t("One ticket|{n} tickets", { n: tickets })))),
    state?.is_busy ? h("p.remark", t("A worker is counting this series' tickets. Its report shows when that is done."))
      : source.error?.code === "not_found" ? h("p.remark", t("No report yet."))
      : loaded(source, ({ elements, period }) => drawn(elements, (topic) => link("reports", series, { period, topic })))));
}

function reportsPage() {
  return [
    heading(t("Reports"), { about: t("What customers wrote about, and what has changed."), tools: newReport(t("New report")) }),
    loaded(allSeries(), ({ series }) => {
      const page = pageOf("page", series.length, SERIES_A_PAGE);
      return series.length ? [series.slice(page.start, page.stop).map(newsCard), h("section", pager(page))]
        : h("div.card", empty(t("No series yet. Upload an export with a few weeks of tickets to begin one.")));
    }),
    card(t("Recent reports"), null, list(useList("batches", "batches", { is_report: true }), t("No report yet."), batchTable)),
  ];
}

// A batch whose summaries have ended stands as its report does, until that is made.
function endOf({ report_job: job }) {
  if (!job) return null;
  return job.counts.cancelled ? { tone: "quiet", label: t("Cancelled") } : stateOf(job);
}

// {view, tools} for a batch whose summaries a report job follows.
function reportOfBatch(batch) {
  const job = batch.report_job;
  if (!batch.follow_up) return { view: batch.state === "running" && notice("busy", t("The report is made once all tickets are summarized.")) };
  if (!job) return { view: snapshot(batch) };
  if (job.state !== "finished") {
    return { tools: steering(job), view: stateOf(job).tone === "busy" && notice("busy", t("Finding topics and counting them…")) };
  }
  return job.counts.failed ? {
    view: loaded(live(`reports/${batch.id}`, {}, job.finished_at), ({ problem }) => problem && notice("bad", errorLine(problem))),
    tools: maySteer(batch) && action(t("Retry"), () => retry(job.id)),
  } : {};
}

// The report as it was made. Its topics lead to the series, which may have moved on.
function snapshot({ id, series, counts, follow_up: job }) {
  const query = { language };
  return loaded(live(`reports/${id}/drawing`, query, job), ({ elements, title, period, made_at: madeAt, cost_usd: cost }) => [
    series && notice("quiet",
      t("This is a snapshot from {time}. Its names and counts don't follow later corrections or exports.", { time: dateAndTime(madeAt) }), " ",
      h("a", { href: link("reports", series, { period }) }, t("Open the series {series}", { series }))),
    h("div.toolbar",
      h("h2", title || t("Report")),
      downloadButtons(`${id} report`, [[t("The report as a page"), `reports/${id}/report.html`, `${series ?? id}.html`, { query }]])),
    h("div.trends", drawn(elements, (topic) => series && link("reports", series, { period, topic }))),
    h("h2", t("Reading its tickets")),
    h("p.muted",
      cost > 0 && [t("Beside the cost below, finding the topics and wording the report cost {cost}.", { cost: dollars(cost) }), " "],
      counts.skipped > 0 && t("A ticket is skipped if the model needn't read it. The report counts it all the same, unless it has no text.")),
  ]);
}
