// What narrows a search or a question. Each filter lives in the address, under its name in the API.

import { ask } from "../actions.js";
import { change, param, params } from "../address.js";
import { SLOWLY, live } from "../data.js";
import { h } from "../dom.js";
import { field } from "../forms.js";
import * as kinds from "../kinds.js";
import { fieldLabel, fieldName, fieldValue } from "../messages.js";
import { jobLink, select } from "../parts.js";
import { language, t } from "../words.js";

const SINGLE = ["series", "topic", "since", "until", "batch"];

export const filters = () => ({ ...Object.fromEntries(SINGLE.filter(param).map((name) => [name, param(name)])), where: params("where") });
export const narrow = (changes) => change({ ...changes, page: null });
export const narrowTo = (name, value) => narrow({ where: [...new Set([...params("where"), `${name}=${value}`])] });

// Undefined until they are known.
export const seriesNames = () => (kinds.report ? live("series", {}, SLOWLY).data?.series : []);
const topicsOf = (series) => (seriesNames()?.includes(series) && live("series/topics", { series, language }, SLOWLY).data?.topics) || [];

// What the address names stays in its menu, even if the server no longer lists it.
function menu(label, name, all, options, changes = {}) {
  const isListed = !param(name) || options.some(([value]) => value === param(name));
  const choose = (value) => narrow({ [name]: value, ...changes });
  return field(label, select(label, param(name), [["", all], ...options, !isListed && [param(name), param(name)]], choose));
}

function day(label, name) {
  // While a year is being typed, each of its digits makes a whole date.
  const onchange = ({ target }) => target.value.startsWith("0") || narrow({ [name]: target.value });
  return field(label, h("input", { type: "date", value: param(name), max: "9999-12-31", onchange }));
}

export function filterBar() {
  const [names, series] = [seriesNames() ?? [], param("series")];
  const chip = (text, changes) => h("button.chip.busy",
    { key: text, type: "button", title: t("Remove this filter"), onclick: () => narrow(changes) }, text, " ×");
  const condition = (pair) => {
    const [, name, value] = /^([^=]*)=?(.*)$/s.exec(pair);
    return chip(fieldLabel(name, value), { where: params("where").filter((other) => other !== pair) });
  };
  return h("div.filters",
    (series || param("topic") || names.length > 0) && h("div",
      menu(t("Series"), "series", t("All results"), names.map((name) => [name, name]), { topic: null }),
      (names.includes(series) || param("topic")) && menu(t("Topic"), "topic", t("All topics"), topicsOf(series).map(({ id, name }) => [id, name]))),
    h("div", day(t("First day"), "since"), day(t("Last day"), "until")),
    h("div.chips",
      param("batch") && chip(`${t("Batch")}: ${param("batch")}`, { batch: null }),
      params("where").map(condition),
      h("button.link", { type: "button", onclick: askForCondition }, t("Narrow by a field…"))));
}

function askForCondition() {
  const usual = { sentiment: ["negative", "neutral", "positive"], urgency: [1, 2, 3, 4, 5], resolved: [true, false] };
  ask({
    title: t("Narrow by a field"),
    fields: ({ name }) => [
      { name: "name", label: t("Field"), options: [...Object.keys(usual).map((one) => [one, fieldName(one)]), ["", t("Another field or column…")]] },
      name ? { name: "listed", label: t("Value"), options: usual[name].map((one) => [one, fieldValue(name, one)]) } : [
        { name: "own", label: t("Field name"), required: true },
        { name: "value", label: t("Value"), required: true },
      ],
    ],
    confirm: t("Narrow"),
    run: ({ name, listed, own, value }) => (name ? narrowTo(name, listed) : narrowTo(own, value)),
  });
}

// In the reader's language, if the series has it.
export const topicName = (series, topic) => topicsOf(series).find(({ id }) => id === topic)?.name;

// Leads to a ticket's job, and to its place in the help desk. That comes from a file or a service, so it may be anything.
export function ticketLinks({ job_id: job, id }, ownUrl, series) {
  const pattern = seriesNames()?.includes(series) && live("series/settings", { series }, SLOWLY).data?.settings.ticket_url;
  const href = pattern ? pattern.replaceAll("{id}", encodeURIComponent(id)) : ownUrl;
  return [jobLink(job, id), h("small", /^https?:\/\//.test(href) && h("a", { href, target: "_blank", rel: "noreferrer" }, t("Help desk ↗")))];
}
