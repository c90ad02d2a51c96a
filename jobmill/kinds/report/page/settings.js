// How a series is made, the questions that it tracks, and its deletion.

import { ask } from "../actions.js";
import { go, link } from "../address.js";
import { post } from "../api.js";
import { h } from "../dom.js";
import { Mistake, form } from "../forms.js";
import { controls, fieldName } from "../messages.js";
import { downloadButtons } from "../pages/download.js";
import { LANGUAGES } from "../pages/new_options.js";
import { card, loaded, table } from "../parts.js";
import { dollars, language, t } from "../words.js";
import { current } from "./drawing.js";

export function languageName(name) {
  const code = new Map(Object.entries({ ...LANGUAGES, en: "en", ko: "ko" })).get(name);
  return code ? new Intl.DisplayNames(language, { type: "language" }).of(code) : name;
}

export const units = () => [["hour", t("Hour")], ["day", t("Day")], ["week", t("Week")], ["month", t("Month")]];
export const dateOrders = () => [["day-first", t("Day, then month")], ["month-first", t("Month, then day")]];
export const readName = (read) => ({ all: t("All of them"), 0: t("None, and use no model") }[read] ?? t("At most {n}", { n: Number(read) }));

// By their names in the server's settings.
export function settingNames() {
  const names = Object.entries(controls()).map(([flag, name]) => [flag.replaceAll("-", "_"), name]);
  return {
    ...Object.fromEntries(names), text_columns: controls()["text-column"], period: t("Period"), customer_column: t("Customer column"),
    timezone: t("Time zone"), language: t("Language"), fields: t("Fields"), prompt: t("Your own instructions"), redact: t("Mask personal data"),
    read: t("Tickets for the model to read"), ticket_url: t("Link to a ticket"), model: t("Model"), date_language: t("Language of the dates"),
    metadata_columns: t("Columns kept as metadata"), public_codes: t("Codes of public comments"),
  };
}

export function settingsTab(series, making) {
  return loaded(making, ({ settings, owner, unknown }) => [
    series.mayEdit && card(t("The report"), null, reportForm(series, settings)),
    card(t("How its tickets are read"),
      series.mayEdit && h("a.button", { href: link("new", null, { make: "report", series: series.name }) }, t("Change with an export")),
      h("p.muted", t("These change together with an export, so that you see first which tickets would be read again, and what that would cost.")),
      h("dl.value", [...described(settings, unknown, series.mayEdit), owner && [t("Owner"), owner]].map((pair) => pair && [h("dt", pair[0]), h("dd.text", pair[1])]))),
    card(t("Schedules"), h("a.button", { href: link("schedules", null, { series: series.name }) }, t("See its schedules")),
      h("p.muted", t("A schedule can fetch new tickets from your help desk, and send the report or an alert."))),
    trackedCard(series),
    card(t("Keep or delete it"), null,
      h("p.muted", t("A copy holds its topics, counts, corrections and settings. Whoever runs jobmill can import it again.")),
      h("div.toolbar",
        downloadButtons(`${series.name} copy`, [[t("A copy of the series"), "series/export", `${series.name}.json`, { query: { series: series.name } }]]),
        series.mayEdit && h("button.danger", { onclick: () => askToDelete(series.name) }, t("Delete the series…")))),
  ]);
}

function described(settings, unknown, hasForm) {
  const [automatic, none] = [t("Automatic"), t("None")];
  const always = {
    language: automatic, read: automatic, text_columns: automatic, id_column: automatic, date_column: automatic, customer_column: automatic,
    timezone: t("As written"), by: none, fields: none, redact: t("no"),
  };
  const shown = {
    period: !hasForm && Object.fromEntries(units())[settings.period],
    ticket_url: !hasForm && settings.ticket_url,
    language: languageName(settings.language),
    read: settings.read !== null && readName(settings.read),
    fields: settings.fields.map(({ name }) => fieldName(name)),
    customer_column: settings.customer_column === "none" ? none : settings.customer_column,
    date_order: Object.fromEntries(dateOrders())[settings.date_order],
  };
  const text = (given) => (given === true ? t("yes") : [given].flat().filter(Boolean).join(", "));
  return Object.entries({ ...always, ...settings, ...shown })
    .map(([name, given]) => [settingNames()[name] ?? name, unknown.includes(name) ? always[name] && t("Unknown") : text(given) || always[name]])
    .filter(([, given]) => given);
}

function reportForm(series, settings) {
  const names = settingNames();
  return form(`settings of ${series.name}`, {
    fields: [
      { name: "period", label: names.period, value: settings.period, options: units(), hint: t("Past periods are regrouped at once, at no cost.") },
      {
        name: "ticket_url", label: names.ticket_url, value: settings.ticket_url, inputmode: "url",
        hint: t("Such as {example}. Each ticket's id then leads to your help desk.", { example: "https://help.example.com/tickets/{id}" }),
        check: (url) => !/^https?:\/\/[^\s{/]+\/\S*\{id\}\S*$/.test(url) && t("Write the whole address, with {mark} in place of the id.", { mark: "{id}" }),
      },
    ],
    submit: t("Save"),
    run: (values) => post("series/configure", { json: { series: series.name, ...values } }).then(() => t("Saved"), (error) => {
      throw /times of day/.test(error.message) ? new Mistake(t("Its tickets have no times of day, so they can't be counted by the hour."), "period") : error;
    }),
  });
}

function trackedCard(series) {
  const tracked = current("series/tracked", { series: series.name }).data?.tracked ?? [];
  const stop = ({ id, name }) => ask({
    title: t("Stop tracking {name}?", { name }),
    text: t("Reports that have been made keep its figures."),
    confirm: t("Stop tracking"), style: "danger",
    run: () => post("series/untrack", { json: { series: series.name, question: id } }),
  });
  return tracked.length > 0 && card(t("Tracked questions"), null, table(tracked, [
    [t("Name"), "whole", ({ name, criterion }) => [h("span.name", name), h("small", criterion)]],
    [t("Cost"), "figure", (one) => dollars(one.cost_usd)],
    series.mayEdit && [t("Actions"), "actions", (one) => h("button", { onclick: () => stop(one) }, t("Stop tracking…"))],
  ]));
}

function askToDelete(series) {
  ask({
    title: t("Delete {name}?", { name: series }),
    text: t("Its topics, counts, corrections and settings are lost for good. Its past reports and its tickets' summaries stay. A schedule that adds to it would begin it anew."),
    fields: [{
      name: "name", label: t("Type its name to confirm"), required: true, wide: true,
      check: (text) => text.normalize() !== series.trim().normalize() && t("That isn't its name."),
    }],
    confirm: t("Delete for good"), style: "danger",
    async run() {
      await post("series/delete", { json: { series } });
      go("reports");
      return t("The series is deleted.");
    },
  });
}
