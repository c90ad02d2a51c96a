// What a report adds to the form for an upload.

import { param } from "../address.js";
import { SLOWLY, live } from "../data.js";
import { h } from "../dom.js";
import { field, tick } from "../forms.js";
import { KEEP } from "../messages.js";
import { stemOf } from "../pages/download.js";
import { automatic, choice, set } from "../pages/new_options.js";
import { facts, folded, notice, typed } from "../parts.js";
import { language, number, t } from "../words.js";
import { estimatedCost } from "../work.js";
import { linesOf } from "./corrections.js";
import { dateOrders, readName, settingNames, units } from "./settings.js";

const SAMPLES = ["20000", "5000", "1000", "200", "0"];

export const newReportForm = () => ({
  name: "report",
  label: t("A trend report"),
  hint: t("Topics, and what changed since the period before."),
  title: t("New report"),
  start: t("Make the report"),
  path: "reports",
  previewPath: "report-previews",
  options: ["period", "date_column", "customer_column", "date_order", "timezone", "by", "read", "change"],
  inherited,
  values: () => ({
    series: seriesName(),
    language: param("language") || (isNew() && readersLanguage()),
    topics: linesOf(param("topics")).length > 0 && JSON.stringify(Object.fromEntries(linesOf(param("topics")).map(nameAndWords))),
  }),
  controls,
  consent: (preview) => [prices(preview), consent(preview)],
});

export const intakeSentences = () => [
  [/^Customers from ".*", kept only as a hash\.$/, ""],
  [/^There are no tickets to report on\..*/, t("There are no tickets to report on.")],
  [/^Rows that repeat a ticket: ([\d,]+)\..*/, t("Rows that repeat a ticket: {a}. Each counts once, as its latest row.", KEEP)],
  [/^Rows with the id of another ticket: ([\d,]+)\..*/, t("Rows with the id of another ticket: {a}. Each counts as its own ticket.", KEEP)],
  [/^Tickets that the series has under other ids: ([\d,]+)\..*/, t("Tickets that the series has under other ids: {a}. Each counts once.", KEEP)],
  [/^Tickets of which the series has a later text: ([\d,]+)\..*/, t("Tickets of which the series has a later text: {a}. They keep that one.", KEEP)],
  [/^These tickets have no (".*") to be counted by\./, t("These tickets have no {a} to be counted by.", KEEP)],
  [/^There is no key, and the local model would take about ([\d,]+) min.*/, t("Only the local model is there, and it would take about {a} minutes, so no model reads these tickets. To wait for it, have it read all of them.", KEEP)],
  [/^This series has no record of whether it masks.*/, t("This series has no record of whether it masks personal data, so it does.")],
  [/^Tracking (".*") adds a call .* Cost of a thousand: (.*)\./, t("Tracking {a} adds a call for each new ticket, which the estimate leaves out. A thousand cost {b}.", KEEP)],
  [/^--fields and --prompt need a model\..*/, t("Fields and instructions need a model. Remove them, or let it read some tickets.")],
  [/^These tickets have no times of day.*/, t("These tickets have no times of day. Choose a date that has them, or a longer period.")],
  [/^(?:The column ".*"|The input|The series) has (?:no dates|dates, and these tickets have none)\..*/, t("No dates were found, and this report needs them. Choose the column that has them.")],
  [/([\d,]+) ids come again with another text.*/, t("{a} ids come again with another text. Choose the column of ids or, if a row is one message, join the rows.", KEEP)],
  [/^.*, so ([\d,]+) rows can't be told from the tickets.*/, t("{a} rows can't be told from the series' tickets of the same days, and would be counted twice. Choose the column of ids, or begin another series.", KEEP)],
];

const readersLanguage = () => (language === "ko" ? "Korean" : "English");
const seriesName = () => param("series").trim() || stemOf(param("file")) || "tickets";
const knownSeries = () => live("series", {}, SLOWLY).data?.series;
const isNew = () => knownSeries()?.includes(seriesName()) === false;
const nameAndWords = (line) => /^(.*?)(?:: (.*))?$/s.exec(line).slice(1).map((part) => part ?? "");

// The controls show the series' settings, which the server applies. Only what differs is sent.
function inherited() {
  const source = knownSeries()?.includes(seriesName()) && live("series/settings", { series: seriesName() }, SLOWLY);
  const { text_columns: texts, fields = [], ...others } = source?.data?.settings ?? { language: readersLanguage() };
  const values = { period: "week", ...others, text_column: texts, fields: fields.map(({ name }) => name) };
  return Object.fromEntries(Object.entries(values)
    .map(([name, given]) => [name, [given].flat().filter((one) => one || one === 0).map(String)])
    .filter(([, given]) => given.length));
}

function controls({ columns, notices, read }) {
  const [names, usual, each] = [settingNames(), inherited(), columns.map(({ name }) => [name, name])];
  const found = (what) => notices.map((text) => new RegExp(`^${what} from "(.*?)"[.,]`).exec(text)?.[1]).find(Boolean);
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const known = knownSeries() ?? [];
  // Left to itself it reads all, unless only a slow local model could.
  const isAll = !usual.read && param("read") !== "all" && (param("read") || read !== 0);
  const amounts = [...new Set([...(isAll ? [] : ["all"]), ...SAMPLES, ...(usual.read ?? [])])];
  return [
    field(t("Series"),
      h("input", { list: "series", value: param("series"), placeholder: seriesName(), maxlength: 200, ...typed((series) => set({ series })) }),
      known.includes(seriesName())
        ? t("These tickets join this series, and are read as its others were. None is counted twice.")
        : t("A new series. Use its name again next time, to keep the topics and compare periods.")),
    h("datalist", { id: "series" }, known.map((value) => h("option", { value }))),
    h("div.fields",
      choice(names.period, "period", units()),
      choice(names.read, "read", [!usual.read && ["", isAll ? readName("all") : t("Automatic")], ...amounts.map((one) => [one, readName(one)])]),
      choice(names.date_column, "date_column", [["", automatic(found("Dates"))], ...each]),
      choice(names.customer_column, "customer_column", [["", automatic(found("Customers"))], ["none", t("None")], ...each]),
      choice(names.by, "by", [["", t("None")], ...each]),
      choice(names.date_order, "date_order", [!usual.date_order && ["", t("Automatic")], ...dateOrders()]),
      choice(names.timezone, "timezone", [["", t("As written")], [zone, zone]])),
    folded("topics", t("Topics of your own"),
      field(t("New topics, one on each line"), h("textarea", { rows: 4, value: param("topics"), ...typed((topics) => set({ topics })) }),
        t("A description helps, as in “Refunds: the money hasn't come back”."))),
  ];
}

// What reading fewer tickets saves, and what it gives up.
function prices({ read, estimate, full_reading: whole, more_calls: hasMoreCalls }) {
  const price = (one) => [estimatedCost(one, hasMoreCalls), h("small", t("One call|{n} calls", { n: one.calls }))];
  return whole && whole.calls > estimate.calls && h("div.notice.quiet.series-prices",
    facts([read ? t("Reading at most {n}", { n: read }) : t("Reading none"), price(estimate)], [t("Reading all"), price(whole)]),
    h("p", read ? t("A classifier places the others, so the counts are estimates, each with its margin.")
      : t("The topics come from the tickets' own words. They are rougher, and there are no summaries.")));
}

function consent({ needs_change: isNeeded, changed, moved, reread }) {
  return isNeeded && notice("warn",
    h("strong", t("This changes how the series is made, and may rewrite its past periods.")),
    facts(
      [t("Settings that change"), changed.map((name) => settingNames()[name] ?? name).join(", ")],
      [t("Tickets that move to another day"), moved > 0 && number(moved)],
      [t("Tickets that are read again"), reread > 0 && number(reread)]),
    tick(t("Change the series"), null, param("change"), ({ target }) => set({ change: target.checked })));
}
