// From an uploaded file to a batch or a report: how it is read, what it would cost, and the start.

import { change, link, param, params } from "../address.js";
import { maySubmit } from "../api.js";
import { use } from "../data.js";
import { h, redraw } from "../dom.js";
import * as kinds from "../kinds.js";
import { advice, explainRefusal, plainly } from "../messages.js";
import { card, empty, facts, heading, notice, prose } from "../parts.js";
import { bytes, days, dollars, duration, number, percent, readDollars, t } from "../words.js";
import { budgetField, chosenFields, columnsCard, inherit, outputCard, set } from "./new_options.js";
import { dropZone, filePicker, postWithFile, sentFiles, takeFiles } from "./upload.js";

const LARGE_BYTES = 2_000_000;
const FIRST_TICKETS = 200;
const SHARED = ["id_column", "text_column", "group_by", "reply_column", "encoding", "include_notes", "language", "redact", "prompt"];

// What can be made of a file. A kind's own has its `options` by name, and may add
// `inherited` values, `values` to send, `controls`, and a `consent` to ask for.
const makers = () => [
  {
    name: "", label: t("Summaries"), hint: t("Three lines for each ticket."), title: t("Summarize an export"),
    start: t("Start summarizing"), path: "summary-batches", previewPath: "summary-previews", options: [],
  },
  ...Object.values(kinds).flatMap((kind) => kind.ofUpload?.() ?? []),
];
const maker = () => makers().find(({ name }) => name === param("make")) ?? makers()[0];

let start = {};

export default {
  sections: () => [{ path: "new", all: newPage }],
};

function newPage() {
  const { title } = maker();
  if (!maySubmit()) return [heading(title), notice("warn", t("Your token doesn't allow this."))];
  if (!param("upload")) return [heading(title), dropZone()];
  inherit(maker().inherited?.() ?? {});
  const source = usePreview();
  const preview = source.data ?? source.earlier ?? { columns: [], notices: [] };
  const problem = source.error ? explainRefusal(source.error) : preview.problem && plainly(preview.problem);
  return [
    heading(title, {
      about: `${param("file")} · ${bytes(Number(param("size")))}`,
      tools: filePicker(t("Choose another file"), takeFiles),
    }),
    h("div", { role: "alert" }, problem && notice("bad", problem)),
    warnings(preview.notices),
    h("div.new",
      h("div", columnsCard(preview.columns), outputCard(preview, makers(), maker())),
      h("div", !problem && firstTicket(preview, source), startCard(preview, source, problem))),
  ];
}

function options() {
  return {
    ...Object.fromEntries([...SHARED, ...maker().options].map((name) => [name, params(name)])),
    fields: chosenFields(),
    ...maker().values?.(),
  };
}

// A large file shows its columns from its first tickets, and its cost once all are read.
function usePreview() {
  const [path, values] = [maker().previewPath, options()];
  return use(`preview ${param("upload")}`, [path, values], async ({ signal, partly }) => {
    if (Number(param("size")) > LARGE_BYTES) {
      const early = await postWithFile(path, values, { signal, query: { first: FIRST_TICKETS } });
      partly({ ...early, problem: null, isPartial: true });
    }
    return postWithFile(path, values, { signal });
  }, "once");
}

function warnings(notices) {
  const said = notices.map((text) => [plainly(text).replace(`${param("file")}: `, ""), advice(text)]);
  const shown = said.filter(([words]) => words);
  return shown.length > 0 && notice("warn", h("strong", t("Worth a look")), h("ul.lines", shown.map(([words, advised]) =>
    h("li", words, " ", advised && h("button.link",
      { onclick: () => set({ group_by: null, reply_column: null, id_column: null, [advised[0]]: advised[1] }) },
      t("Join the rows by {column}", { column: advised[1] }))))));
}

function firstTicket({ estimate }, source) {
  const messages = estimate?.example;
  const last = messages?.at(-1).content ?? "";
  const ticket = /^<([\w-]+)>\n(.*)\n<\/\1>$/ms.exec(last)?.[2] ?? last;
  return card(t("The first ticket, as the model will see it"), null,
    messages
      ? [h(`div.quote.${source.isCurrent ? "" : "outdated"}`, prose(ticket)),
        h("details", h("summary", t("The whole prompt")), messages.map(({ content }) => h("div.quote.text", content)))]
      : empty(source.isCurrent ? t("There is no text to send.") : t("Reading the file…")));
}

function startCard(preview, source, problem) {
  const isReady = source.isCurrent && !preview.isPartial;
  const estimate = isReady && !problem && preview.estimate;
  const budget = param("budget") ? readDollars(param("budget")) : null;
  const mayStart = Boolean(estimate) && !Number.isNaN(budget) && !start.isRunning && (estimate.calls > 0 || estimate.cached > 0 || preview.known > 0)
    && (!preview.needs_change || Boolean(param("change")));
  return card(t("Estimate"), null,
    h("div", { "aria-live": "polite" }, estimate ? figures(estimate, preview) : problem ? h("p.bad", problem) : empty(t("Reading the file…"))),
    estimate && maker().consent?.(preview),
    budgetField(Number.isNaN(budget) ? t("Write an amount in dollars, such as 5 or $12.50.")
      : budget && estimate?.cost_usd > budget && t("With this budget it would pause at about {share}.", { share: percent(budget / estimate.cost_usd) })),
    h("div", { role: "alert" }, start.upload === param("upload") && start.problem && notice("bad", start.problem)),
    h("button.primary.wide", { onclick: () => mayStart && begin(budget), "aria-disabled": !mayStart },
      start.isRunning ? t("Starting…") : maker().start),
    start.isRunning && h("p.muted", t("The tickets are being handed to the workers. A large file takes a few minutes.")));
}

function figures(estimate, { providers, period, known = 0 }) {
  const { cost_usd: cost, model } = estimate;
  const about = (what) => t("about {what}", { what });
  return [
    h("div.large", facts(
      [t("Tickets"), number(estimate.tickets + known)],
      [t("Cost"), estimate.is_local ? t("Free") : cost === null ? t("Unknown") : about(dollars(cost))],
      [t("Time"), about(duration(Math.max(estimate.seconds, 1)))])),
    facts(
      [t("Period"), period && days(period.start, period.end)],
      [t("Counted before"), known > 0 && number(known)],
      [t("Repeats"), estimate.repeated > 0 && number(estimate.repeated)],
      [t("Without text"), estimate.empty > 0 && number(estimate.empty)],
      [t("Unreadable"), estimate.unreadable > 0 && number(estimate.unreadable)]),
    providers.length > 0
      ? h("p.muted", t("The text goes to {model} at {provider}.", { model, provider: providers.join(", ") }))
      : notice("warn", t("No worker that can run this is alive. It starts by itself once one is.")),
  ];
}

async function begin(budget) {
  const [upload, values, path] = [param("upload"), { ...options(), budget }, maker().path];
  // The same form has the same key, so pressing again after a lost reply starts nothing twice.
  const form = JSON.stringify([upload, path, values]);
  const key = start.form === form ? start.key : crypto.getRandomValues(new Uint32Array(4)).join("-");
  start = { upload, form, key, isRunning: true };
  redraw();
  try {
    const { id } = await postWithFile(path, values, { key });
    if (sentFiles.has(upload)) sentFiles.set(id, sentFiles.get(upload));
    if (param("upload") === upload) {
      change({ upload: null, file: null, size: null }, { replace: true });
      location.hash = link("batches", id);
    }
  } catch (error) {
    start.problem = explainRefusal(error);
  }
  start.isRunning = false;
  redraw();
}
