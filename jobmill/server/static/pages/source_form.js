// What to make of a source's tickets, and what that would cost. Running it now and a schedule share it.

import { link } from "../address.js";
import { post } from "../api.js";
import { SLOWLY, live, use } from "../data.js";
import { h, redraw } from "../dom.js";
import { Mistake } from "../forms.js";
import * as kinds from "../kinds.js";
import { explainRefusal, plainly } from "../messages.js";
import { empty, facts, loaded, notice } from "../parts.js";
import { days, duration, language, number, t } from "../words.js";
import { estimatedCost } from "../work.js";
import { seriesNames } from "./filters.js";

const FIRST_DAY = "2000-01-01";

export const ownZone = () => Intl.DateTimeFormat().resolvedOptions().timeZone;
export const zoneOf = ({ zone, otherZone }) => (zone === "other" ? otherZone : zone || ownZone());
export const useSources = () => live("sources");

// A request waits a minute for the workers' reading. They go on, and the same request later gets its end.
export async function whenRead(send) {
  for (;;) {
    try {
      return await send();
    } catch (error) {
      if (error.code !== "still_reading") throw error;
    }
  }
}

export const makes = () => [kinds.report && ["report", t("A trend report")], ["summarize", t("Summaries")]];

// `start` has what `make` and `series` begin as.
export function workFields(values, start, options = makes()) {
  const isReport = values.make !== "summarize";
  const isKnown = isReport && seriesNames()?.includes(values.series.trim());
  const periods = { hour: t("Hour"), day: t("Day"), week: t("Week"), month: t("Month") };
  const languages = [["", isReport ? t("Automatic") : t("Each ticket's own")], ["English", "English"], ["Korean", "한국어"]];
  return [
    { name: "make", label: t("What to make"), value: start.make, options },
    isReport && [
      {
        name: "series", label: t("Series"), value: start.series, required: true, maxlength: 200, list: "series-names",
        hint: isKnown ? t("These tickets join this series, and are read as its others were. None is counted twice.")
          : t("A new series. Use its name again next time, to keep the topics and compare periods."),
      },
      h("datalist", { id: "series-names" }, seriesNames()?.map((value) => h("option", { value }))),
      values.make === "alert" ? { name: "watch", label: t("Watch for changes by"), options: Object.entries(periods).slice(0, 3) }
        : !isKnown && { name: "period", label: t("Period"), value: "week", options: Object.entries(periods).slice(1) },
    ],
    {
      name: "since", label: t("Read tickets from"), type: "date", max: "9999-12-31",
      hint: t("If empty, it goes on where it last stopped, or else 30 days back."),
      check: (day) => day < FIRST_DAY && t("Choose a day in this century."),
    },
    !isKnown && [
      { name: "language", label: t("Language"), value: isReport && language === "ko" ? "Korean" : "", options: languages },
      { name: "triage", type: "checkbox", label: t("Sentiment, urgency, resolved"), hint: t("Judge these for each ticket too.") },
      { name: "redact", type: "checkbox", label: t("Mask personal data"), hint: t("Emails, phone, card and resident numbers never reach the model.") },
    ],
  ];
}

const mayTag = ({ make, triage }) => make !== "summarize" || triage;
const writesOf = (source, values) => source.write_back.filter((what) => values[what] && (what === "note" || mayTag(values)));
// Its name says what it is for, so a tick for one source or one kind of write never counts for another.
const consentName = (source, values) => `consent ${source.address} ${writesOf(source, values)}`;
const writesBack = (source, values) => writesOf(source, values).length > 0;

export function writeBackFields(source, values) {
  const may = (what) => source.write_back.includes(what);
  return source.write_back.length > 0 && [
    h("h2", t("Write back to the help desk")),
    may("note") && { name: "note", type: "checkbox", label: t("Add each summary to its ticket as a private note") },
    may("tags") && mayTag(values) && { name: "tags", type: "checkbox", label: t("Tag each ticket with its topic and fields") },
    writesBack(source, values) && [
      notice("warn", h("strong", t("This changes tickets in {address}, and jobmill can't undo it.", source)),
        h("p", t("It sends no reply and sets no status. But the help desk's own triggers run on each change, so check that none of them writes to customers."))),
      { name: consentName(source, values), type: "checkbox", label: t("Yes, change the tickets in {address}", source) },
    ],
  ];
}

export function requireConsent(source, values) {
  const name = consentName(source, values);
  if (writesBack(source, values) && !values[name]) throw new Mistake(t("Tick this to confirm, or turn write-back off."), name);
}

export const useChannels = () => live("channels", {}, SLOWLY).data?.channels.map(({ name }) => name);

// A tick for each channel. Those that are `chosen` stay listed, even if no worker has them now.
export function channelFields(group, chosen) {
  const listed = useChannels();
  const names = [...new Set([...(listed ?? []), ...chosen])];
  return names.length || !listed
    ? names.map((name) => ({ name: `${group}:${name}`, type: "checkbox", label: name, value: chosen.includes(name) }))
    : h("p.muted", t("No channel is set up, so nobody can be told."), " ", h("a", { href: link("alerts") }, t("How to add one")));
}

export const channelsIn = (values, group) => Object.keys(values)
  .filter((name) => values[name] && name.startsWith(`${group}:`)).map((name) => name.slice(group.length + 1));

// The body of the request. A series that exists keeps its own settings.
export function bodyOf(source, values) {
  const isReport = values.make !== "summarize";
  const isNew = !(isReport && seriesNames()?.includes(values.series.trim()));
  const body = {
    tickets: source.address,
    since: values.since,
    write_back: writesBack(source, values) && writesOf(source, values),
    ...(isNew && { language: values.language, fields: values.triage && "triage", redact: values.redact }),
    ...(isReport && { series: values.series.trim(), timezone: isNew && zoneOf(values) }),
    ...(values.make === "report" && isNew && { period: values.period }),
    ...(values.make === "alert" && { period: values.watch, only_changes: true }),
  };
  return Object.fromEntries(Object.entries(body).filter(([, value]) => value));
}

let tries = 0;

// Each estimate has the workers ask the help desk, so none is repeated unless someone wants that.
export function useEstimate(source, values, more) {
  const json = { ...bodyOf(source, values), ...more };
  if (json.since < FIRST_DAY || !seriesNames()) return {};
  const path = values.make === "summarize" ? "summary-previews" : "report-previews";
  const inputs = [path, { ...json, series: seriesNames().includes(json.series) && json.series }, tries];
  const unreachable = (error) => (error.code === "unavailable" ? { failure: explainRefusal(error) } : Promise.reject(error));
  const load = ({ signal }) => whenRead(() => post(path, { json, signal, patient: true }));
  return use("estimate", inputs, (given) => load(given).catch(unreachable), "once");
}

export function estimateView(preview) {
  const again = h("button.link", { type: "button", onclick: () => (tries++, redraw()) }, t("Try again"));
  return h("div.quote.price", { "aria-live": "polite" }, preview.data || preview.error
    ? loaded(preview, ({ failure, problem, ...found }) => (failure || problem ? h("p.bad", failure ?? plainly(problem), " ", again) : figures(found)))
    : h("p.empty.loading", t("Asking the help desk what is new…")));
}

function figures({ estimate, providers, notices, period, known = 0, more_calls: hasMoreCalls }) {
  if (!estimate) return empty(t("No ticket has changed."));
  const minutes = notices.map((text) => /within ([\d,]+) minutes?\.$/.exec(text)?.[1]).find(Boolean)?.replaceAll(",", "");
  const others = notices.filter((text) => !/(^|: )(It would|Reading the last|Dates from|Customers from)/.test(text)).map(plainly).filter(Boolean);
  return [
    facts(
      [t("Tickets"), number(estimate.tickets + known)],
      [t("Cost"), estimatedCost(estimate, hasMoreCalls)],
      [t("Reading them"), minutes > 1 && t("about {what}", { what: duration(60 * minutes) })],
      [t("Period"), period?.start && days(period.start, period.end)]),
    providers.length > 0 && h("small", t("The text goes to {model} at {provider}.", { model: estimate.model, provider: providers.join(", ") })),
    others.map((text) => h("small", text)),
  ];
}
