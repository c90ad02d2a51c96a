// Trend reports: the series, one series by period, the report that follows a batch, and a new one.

import { action, ask } from "../actions.js";
import { change, link, param } from "../address.js";
import { get, maySteer, maySubmit, post } from "../api.js";
import { live, use } from "../data.js";
import { h } from "../dom.js";
import { list, useList } from "../lists.js";
import { controls } from "../messages.js";
import { downloadButtons } from "../pages/download.js";
import { automatic, choice, field, set, tick } from "../pages/new_options.js";
import {
  badge, bar, card, dotted, empty, facts, heading, loaded, notice, pageOf, pager, select, table, typed, value,
} from "../parts.js";
import { days, dollars, language, number, percent, t } from "../words.js";
import { batchTable, errorLine, retry, stateOf, steering } from "../work.js";

const MOST_DESCRIBED = 12;
const FIRST_TOPICS = 12;
const TICKETS_A_PAGE = 25;

export default {
  sections: () => [{ path: "reports", name: t("Reports"), place: 110, all: reportsPage, one: seriesPage, ofDrop: (series) => ({ make: "report", series }) }],
  ofBatch: (batch) => batch.is_report && reportOfBatch(batch),
  ofUpload: () => ({
    name: "report",
    label: t("A trend report"),
    hint: t("Topics, and what changed since the period before."),
    title: t("New report"),
    start: t("Make the report"),
    path: "reports",
    previewPath: "report-previews",
    options: ["period", "date_column", "customer_column", "date_order", "timezone", "by", "change"],
    inherited,
    values: () => ({ series: seriesName(), language: param("language") || (isNew() && reportLanguage()) }),
    controls: reportOptions,
    consent,
  }),
};

// Rises with each rename or merge, so that the report is read again.
const edits = { count: 0 };
// With no language, a report's own words are English.
const reportLanguage = () => language === "ko" && "Korean";
const seriesName = () => param("series").trim() || param("file").replace(/\..*/, "") || "tickets";
const newReport = (label, options) => maySubmit() && h("a.button.primary", { href: link("new", null, { make: "report", ...options }) }, label);
const periodName = ({ id, start, end }) => (start ? days(start, end) : t("Export {id}", { id }));

function reportsPage() {
  return [
    heading(t("Reports"), { about: t("What customers wrote about, and what has changed."), tools: newReport(t("New report")) }),
    loaded(live("series"), ({ series }) => (series.length
      ? h("ul.series", series.map(seriesCard))
      : h("div.card", empty(t("No series yet. Upload an export with a few weeks of tickets to begin one."))))),
    card(t("Recent reports"), null, list(useList("batches", "batches", { is_report: true }), t("No report yet."), batchTable)),
  ];
}

function seriesCard(series, place) {
  const read = ({ signal }) => get("series/periods", { series }, { signal });
  const latest = place < MOST_DESCRIBED && use(`periods of ${series}`, [], read, "once").data?.periods.find(({ leads }) => leads);
  return h("li.card", { key: series },
    h("a.name", { href: link("reports", series) }, series),
    latest && h("small", dotted(periodName(latest), t("One ticket|{n} tickets", { n: latest.tickets }))));
}

function seriesPage(series) {
  const parent = { href: link("reports"), text: t("Reports") };
  const source = live("series/periods", { series }, "once");
  const periods = source.data?.periods ?? [];
  const chosen = periods.findIndex(({ id }) => id === param("period"));
  const place = chosen < 0 ? periods.findIndex(({ leads }) => leads) : chosen;
  const query = { series, period: periods[place]?.id };
  const choose = (period) => change({ period, page: null });
  const step = (sign, label, to) => h("button", { onclick: () => to && choose(to.id), "aria-label": label, "aria-disabled": !to }, sign);
  const report = periods.length > 0 && live("series/report", query, edits.count);
  return [
    heading(series, { parent, tools: newReport(t("Add an export"), { series }) }),
    loaded(source, () => (periods.length ? [
      h("div.toolbar",
        h("div.tools.periods",
          step("‹", t("Earlier"), periods[place + 1]),
          select(t("Period"), query.period, periods.map((period) => [period.id, periodName(period)]), choose),
          step("›", t("Later"), periods[place - 1])),
        downloadButtons(series, [[t("The report as a page"), "series/report.html", `${series}-${query.period}.html`, { query }]])),
      loaded(report, (found) => trendReport(found, periods[place].id)),
    ] : empty(t("No report yet.")))),
  ];
}

// {view, state, tools} for a batch whose summaries a report job follows.
function reportOfBatch(batch) {
  if (!batch.follow_up) return { view: batch.state === "running" && notice("busy", t("The report is made once all tickets are summarized.")) };
  const job = live(`batches/${batch.follow_up}`).data;
  if (!job) return {};
  if (job.state !== "finished") {
    return { state: stateOf(job), tools: steering(job), view: job.state === "running" && notice("busy", t("Finding topics and counting them…")) };
  }
  const view = loaded(live(`reports/${batch.id}`, {}, job.finished_at), ({ report, problem }) => {
    if (!report) return problem && notice("bad", errorLine(problem));
    const period = report.period.start;
    return [
      h("div.toolbar",
        h("p", dotted(period && h("strong", days(period, report.period.end)),
          report.series && h("a", { href: link("reports", report.series, { period }) }, t("Open the series {series}", report)))),
        downloadButtons(`${batch.id} report`, [[t("The report as a page"), `reports/${batch.id}/report.html`, `${report.series ?? batch.id}.html`]])),
      trendReport(report, period, { isSnapshot: true }),
    ];
  });
  const tools = job.counts.failed > 0 && maySteer(batch) && action(t("Retry"), () => retry(job.id));
  return { view, tools, state: job.counts.succeeded ? undefined : stateOf(job) };
}

// A snapshot is the report as it was made. Its topics lead to the series, which may have moved on.
function trendReport(report, period, { isSnapshot = false } = {}) {
  const rest = { ...report.unassigned, id: "none", name: t("No topic"), trend: "steady", history: [], concentrated_in: [] };
  const topics = [...report.topics.filter((topic) => topic.count || topic.previous_count), rest.count > 0 && rest].filter(Boolean);
  const chosen = [...report.topics, rest].find(({ id }) => id === param("topic"));
  const hrefOf = (topic) => (report.series ? link("reports", report.series, { period, topic: topic.id }) : null);
  const open = (topic) => (hrefOf(topic)
    ? h("a.name", { href: hrefOf(topic) }, topic.name)
    : h("button.link.name", { onclick: () => change({ topic: topic.id }) }, topic.name));
  if (chosen && !(isSnapshot && report.series)) return topicView(chosen, report, period);
  return [
    h("section.card.headline", { "aria-label": t("Summary") },
      h("ul.lines", report.summary.map((line) => h("li", line))),
      facts(
        [t("Tickets"), number(report.tickets)],
        [t("Usual"), usual(report.expected_tickets)],
        [t("Period before"), report.previous_period && number(report.previous_tickets)],
        [t("Topics"), number(topics.filter((topic) => topic !== rest && topic.count).length)]),
      report.notes.map((note) => h("p.muted", note))),
    report.changes.map((one) => changeCard(one, report, open)),
    asides(report, open),
    trackedCard(report),
    themesCard(report),
    topicsCard(topics, report, open),
    h("div.pair.even", report.breakdowns.map((breakdown) => breakdownCard(breakdown, report))),
  ];
}

const usual = (expected) => typeof expected === "number" && number(Math.round(Number(expected.toPrecision(2))));
const topicsOf = (group, report) => group.topics.map((id) => report.topics.find((topic) => topic.id === id));
const sum = (topics, pick) => topics.reduce((total, topic) => total + pick(topic), 0);
const historyOf = (topics, report) => report.history.map((_, place) => sum(topics, (topic) => topic.history[place]));

function changeCard(found, report, open) {
  const [topics, isHourly, isFall] = [topicsOf(found, report), report.unit === "hour", found.trend === "falling"];
  const figure = ({ value: given, share, mean }) => (given === null ? number(mean) : percent(share));
  return card([found.name, " ", trendBadge(found)], found.ongoing && badge("quiet", t("Ongoing")),
    facts(
      [t("Tickets"), h("strong", number(isHourly ? found.total : found.count))],
      [t("Usual"), usual(isHourly ? found.total_expected : found.expected)],
      [t("Customers"), !isFall && found.customers && number(found.customers)],
      [t("Since"), !isFall && found.since && days(found.since)],
      ...found.measures.map((one) => [
        [one.name, one.value].filter(Boolean).join(": "),
        dotted(figure(one), one.sum !== null && t("{n} in all", { n: one.sum })),
      ]),
      [t("History"), historyBars(historyOf(topics, report), found.name)]),
    h("p.muted", concentration(found)),
    h("ul.lines", found.examples.map((id) => report.quotes[id] && h("li", report.quotes[id]))),
    h("p", h("span.muted", t("Topics"), ": "), dotted(...topics.map(open))));
}

// Surges that have passed, and topics that drift.
function asides(report, open) {
  const drifting = report.topics.filter((topic) => topic.drift && topic.trend === "steady");
  const rows = [
    ...report.passed.map((one) => ({
      id: `passed ${one.topics}`, name: one.name, history: historyOf(topicsOf(one, report), report),
      state: badge("good", t("Back to normal")), counts: [report.unit === "hour" ? one.total : one.previous_count, one.count],
    })),
    ...drifting.map((one) => ({ ...one, name: open(one), state: trendBadge(one), counts: [one.drift_line.first, one.drift_line.last] })),
  ];
  return rows.length > 0 && card(t("Also worth knowing"), null, table(rows, [
    [t("Topic"), "lead", (row) => row.name],
    [t("Trend"), "state", (row) => row.state],
    [t("Tickets"), "figure", (row) => row.counts.map((count) => number(Math.round(count))).join(" → ")],
    [t("History"), "figure.bare", (row) => historyBars(row.history, t("History"))],
  ]));
}

function trackedCard({ tracked, history }) {
  const interval = ({ low, high }) => low !== high && h("small", `${number(low)}–${number(high)}`);
  return tracked.length > 0 && card(t("Tracked questions"), null, table(tracked, [
    [t("Topic"), "lead", (one) => one.name],
    [t("Trend"), "state", (one) => one.expected !== null && trendBadge(one)],
    [t("Tickets"), "figure", (one) => (one.count === null ? t("Not judged") : [h("strong", number(one.count)), " ", interval(one)])],
    [t("Usual"), "figure.muted", (one) => usual(one.expected)],
    [t("Cost"), "figure.muted", (one) => one.cost_usd !== null && dollars(one.cost_usd)],
    history.length > 1 && [t("History"), "figure.bare", (one) => historyBars(one.history.map((count) => count ?? 0), one.name)],
  ]));
}

function themesCard(report) {
  const rows = report.themes.map((theme) => ({ ...theme, own: topicsOf(theme, report).toSorted((a, b) => b.count - a.count) }))
    .map((theme) => ({ ...theme, count: sum(theme.own, (topic) => topic.count) })).toSorted((a, b) => b.count - a.count);
  return rows.length > 0 && card(t("The whole desk"), null, table(rows, [
    [t("Theme"), "lead", ({ name, own }) => [h("strong", name), h("small", dotted(...own.slice(0, 3).map((topic) => topic.name)))]],
    [t("Tickets"), "figure", ({ count }) => h("strong", number(count))],
    usual(report.expected_tickets) && [t("Usual"), "figure.muted", ({ own }) => usual(sum(own, (topic) => topic.expected))],
    [t("Share"), "figure.muted", ({ count }) => percent(count / (report.tickets || 1))],
    report.history.length > 1 && [t("History"), "figure.bare", ({ name, own }) => historyBars(historyOf(own, report), name)],
  ]));
}

function trendBadge({ trend, drift, comes_and_goes: comesAndGoes }) {
  if (trend === "steady" && drift) return drift === "rising" ? badge("warn", `↗ ${t("Slowly growing")}`) : badge("good", `↘ ${t("Slowly declining")}`);
  const known = { rising: ["bad", `↑ ${t("Up")}`], falling: ["good", `↓ ${t("Down")}`], new: ["warn", t("New")] }[trend];
  return known ? badge(...known) : h("span.muted", comesAndGoes ? t("Comes and goes") : t("Steady"));
}

function historyBars(counts, label) {
  const [most, width] = [Math.max(1, ...counts), 100 / Math.max(counts.length, 6)];
  return counts.length > 1 && h("svg.history", { role: "img", "aria-label": `${label}: ${counts.join(", ")}` },
    counts.map((count, place) => h(`rect.${place === counts.length - 1 ? "busy" : "past"}`, {
      x: `${100 - (counts.length - place) * width}%`, width: `${0.75 * width}%`,
      y: `${100 - Math.max((100 * count) / most, 3)}%`, height: `${Math.max((100 * count) / most, 3)}%`,
    })));
}

const concentration = (topic) => topic.concentrated_in.length > 0
  && t("Mostly in {where}", { where: topic.concentrated_in.map((part) => part.value).join(", ") });

function topicsCard(topics, report, open) {
  const moved = (topic) => topic.trend !== "steady";
  const order = [...topics.filter(moved), ...topics.filter((topic) => !moved(topic))];
  const shown = param("all") ? order : order.filter((topic, place) => place < FIRST_TOPICS || moved(topic));
  return card(t("Topics"), h("span.muted", t("Up and down mean well beyond a topic's usual range.")),
    shown.length ? table(shown, [
      [t("Topic"), "lead", (topic) => [open(topic), h("small", concentration(topic))]],
      [t("Trend"), "state", trendBadge],
      [t("Tickets"), "figure", (topic) => h("strong", number(topic.count))],
      usual(report.expected_tickets) && [t("Usual"), "figure.muted", (topic) => usual(topic.expected)],
      report.previous_period && [t("Period before"), "figure.muted", (topic) => number(topic.previous_count)],
      [t("Share"), "figure.muted", (topic) => percent(topic.count / (report.tickets || 1))],
      report.history.length > 1 && [t("History"), "figure.bare", (topic) => historyBars(topic.history, topic.name)],
    ]) : empty(t("Too few tickets are alike to make a topic.")),
    shown.length < order.length && h("div.pager", h("button.link", { onclick: () => change({ all: true }, { replace: true }) },
      t("Show all {n} topics", { n: order.length }))));
}

function breakdownCard({ name, values, tickets, mean }, report) {
  return card(name, mean !== null && h("span.muted", t("Average {n}", { n: mean })), table(values, [
    [name, "lead", (part) => [part.value || "–", " ", part.trend !== "steady" && trendBadge(part)]],
    [t("Share"), "gauge", (part) => bar([["busy", part.count / (tickets || 1)]])],
    [t("Tickets"), "figure", (part) => number(part.count)],
    report.previous_period && [t("Period before"), "figure.muted", (part) => number(part.previous_count)],
  ], (part) => part.value));
}

function topicView(topic, report, period) {
  const owner = report.series && live("series/settings", { series: report.series }, "once").data?.owner;
  const mayEdit = report.series && topic.id !== "none" && maySteer({ submitted_by: owner });
  return [
    h("p", h("button.link.parent", { onclick: () => change({ topic: null, page: null }) }, t("All topics"))),
    card([topic.name, " ", topic.trend !== "steady" && trendBadge(topic)], mayEdit && editButtons(topic, report),
      facts(
        [t("Tickets"), number(topic.count)],
        [t("Usual"), usual(topic.expected)],
        [t("Customers"), topic.customers > 0 && number(topic.customers)],
        [t("Period before"), report.previous_period && number(topic.previous_count)],
        [t("Share"), percent(topic.count / (report.tickets || 1))],
        [t("History"), historyBars(topic.history, topic.name)]),
      h("p.muted", concentration(topic))),
    card(t("Its tickets"), null, report.series ? seriesTickets(topic, report, period) : [
      ticketTable(topic.ticket_ids.map((id) => ({ id, summary: report.quotes[id] ? [report.quotes[id]] : [] })), report),
      h("p.muted", t("These are the first of them. The download has every ticket's topic.")),
    ]),
  ];
}

function seriesTickets(topic, report, period) {
  const page = pageOf("page", topic.count, TICKETS_A_PAGE);
  const query = { series: report.series, topic: topic.id, period, cursor: page.start, limit: TICKETS_A_PAGE };
  return [
    loaded(live("series/tickets", query, edits.count), ({ tickets }) =>
      (tickets.length ? ticketTable(tickets, report) : empty(t("It has no tickets in this period.")))),
    pager(page),
  ];
}

function ticketTable(tickets, { ticket_url: url }) {
  const href = (id) => url.replaceAll("{id}", encodeURIComponent(id));
  return table(tickets, [
    [t("Id"), "id", ({ id }) => (/^https?:/.test(url) ? h("a", { href: href(id), rel: "noreferrer" }, id) : id)],
    [t("Summary"), "whole", ({ summary, by, fields }) => [
      summary ? summary.length > 0 && value(summary) : h("span.muted", t("Its summary is no longer kept.")),
      h("div.chips", Object.entries({ ...by, ...fields }).map(([name, text]) => text && badge("quiet", `${name}: ${text}`))),
    ]],
    [t("Date"), "figure.muted.bare", ({ date }) => date && days(date)],
  ]);
}

function editButtons(topic, { series, topics, revision }) {
  const others = topics.filter((other) => other !== topic).toSorted((a, b) => a.name.localeCompare(b.name));
  // The report is read again after a refusal too, since someone else's edit may be the reason.
  const send = (edit, json) => post(`series/${edit}`, { json: { series, revision, ...json } }).finally(() => edits.count++);
  const rename = () => ask({
    title: t("Rename the topic"),
    field: { label: t("Name"), value: topic.name, required: true },
    confirm: t("Rename"),
    run: (name) => send("rename", { topic: topic.id, name }),
  });
  const merge = () => ask({
    title: t("Merge {name} into another topic", topic),
    text: t("Its tickets and its history move there, in every period."),
    field: { label: t("Merge into"), required: true, options: [["", ""], ...others.map(({ id, name }) => [id, name])] },
    confirm: t("Merge"), style: "danger",
    async run(kept) {
      await send("merge", { topics: [kept, topic.id] });
      change({ topic: kept, page: null }, { replace: true });
    },
  });
  return [h("button", { onclick: rename }, t("Rename…")), others.length > 0 && h("button", { onclick: merge }, t("Merge…"))];
}

const knownSeries = () => live("series", {}, "once").data?.series;
const isNew = () => knownSeries()?.includes(seriesName()) === false;

// The controls show the series' settings, which the server applies. Only what differs is sent.
function inherited() {
  const source = knownSeries()?.includes(seriesName()) && live("series/settings", { series: seriesName() }, "once");
  const { text_columns: texts, fields = [], ...others } = (source?.isCurrent && source.data.settings) || { language: reportLanguage() };
  const values = { period: "week", ...others, text_column: texts, fields: fields.map(({ name }) => name) };
  return Object.fromEntries(Object.entries(values)
    .map(([name, given]) => [name, [given].flat().filter(Boolean).map(String)])
    .filter(([, given]) => given.length));
}

function consent({ needs_change: isNeeded, changed, moved, reread }) {
  const names = {
    ...controls(), period: t("Period"), "customer-column": t("Customer column"), timezone: t("Time zone"), language: t("Language"), fields: t("Fields"),
    prompt: t("Your own instructions"), redact: t("Mask personal data"), "text-columns": controls()["text-column"],
  };
  return isNeeded && notice("warn",
    h("strong", t("This changes how the series is made, and may rewrite its past periods.")),
    facts(
      [t("Settings that change"), changed.map((name) => names[name.replaceAll("_", "-")] ?? name).join(", ")],
      [t("Tickets that move to another day"), moved > 0 && number(moved)],
      [t("Tickets that are read again"), reread > 0 && number(reread)]),
    tick(t("Change the series"), null, param("change"), ({ target }) => set({ change: target.checked })));
}

function reportOptions({ columns, notices }) {
  const [names, each] = [controls(), columns.map(({ name }) => [name, name])];
  const found = (what) => notices.map((text) => new RegExp(`^${what} from "(.*)"[.,]`).exec(text)?.[1]).find(Boolean);
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const known = knownSeries() ?? [];
  return [
    field(t("Series"),
      h("input", { list: "series", value: param("series"), placeholder: seriesName(), maxlength: 200, ...typed((series) => set({ series })) }),
      known.includes(seriesName())
        ? t("These tickets join this series, and are read as its others were. None is counted twice.")
        : t("A new series. Use its name again next time, to keep the topics and compare periods.")),
    h("datalist", { id: "series" }, known.map((value) => h("option", { value }))),
    h("div.fields",
      choice(t("Period"), "period", [["hour", t("Hour")], ["day", t("Day")], ["week", t("Week")], ["month", t("Month")]]),
      choice(names["date-column"], "date_column", [["", automatic(found("Dates"))], ...each]),
      choice(t("Customer column"), "customer_column", [["", automatic(found("Customers"))], ["none", t("None")], ...each]),
      choice(names.by, "by", [["", t("None")], ...each]),
      choice(names["date-order"], "date_order", [!inherited().date_order && ["", t("Automatic")], ["day-first", t("Day, then month")], ["month-first", t("Month, then day")]]),
      choice(t("Time zone"), "timezone", [["", t("As written")], [zone, zone]])),
  ];
}
