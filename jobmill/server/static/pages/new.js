// From an uploaded file to a batch or a report: how it is read, what it would cost, and the start.

import { say } from "../actions.js";
import { link, param, params } from "../address.js";
import { maySubmit } from "../api.js";
import { use } from "../data.js";
import { h, redraw } from "../dom.js";
import * as kinds from "../kinds.js";
import { advice, explainRefusal, plainly } from "../messages.js";
import { card, empty, endTyping, facts, folded, heading, notice, prose } from "../parts.js";
import { bytes, days, duration, number, percent, readDollars, t } from "../words.js";
import { estimatedCost } from "../work.js";
import { budgetField, chosenFields, columnsCard, hasNoText, inherit, mistakeInChoices, outputCard, set } from "./new_options.js";
import { dropZone, filePicker, forgetForm, postWithFile, rememberForm, sentFiles, takeFiles } from "./upload.js";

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

export default {
  sections: () => [{ path: "new", all: newPage }],
};

// The latest press of Start: the `form` as it was, and what came of it.
let start = {};

addEventListener("popstate", () => Object.assign(start, { isWanted: false, problem: null }));

function newPage() {
  const { title } = maker();
  if (!maySubmit()) return [heading(title), notice("warn", t("Your token doesn't allow this."))];
  if (!param("upload")) return [param("make") ? heading(title, { about: param("series") }) : heading(t("Upload")), dropZone()];
  inherit(maker().inherited?.() ?? {});
  const source = usePreview();
  if (source.error?.code === "upload_gone") forgetForm(param("upload"));
  else if ((source.isCurrent || source.earlier) && !start.isRunning) rememberForm();
  // The controls stay while the next estimate is made.
  const preview = source.data ?? source.earlier ?? { columns: [], notices: [] };
  const problem = source.error ? explainRefusal(source.error) : source.data?.problem && plainly(preview.problem);
  return [
    heading(title, {
      about: `${param("file")} · ${bytes(Number(param("size")))}`,
      tools: filePicker(t("Choose another file"), takeFiles),
    }),
    h("div", { role: "alert" }, problem && notice("bad", problem)),
    warnings(preview.notices),
    h("div.new",
      h("div", columnsCard(preview.columns), outputCard(preview, makers(), maker())),
      h("div", !problem && !hasNoText() && preview.read !== 0 && firstTicket(preview, source), startCard(preview, source, problem))),
  ];
}

function options() {
  return {
    ...Object.fromEntries([...SHARED, ...maker().options].map((name) => [name, params(name)])),
    ...(hasNoText() && { text_column: null }),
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
        folded("whole", t("The whole prompt"), messages.map(({ content }) => h("div.quote.text", content)))]
      : empty(source.isCurrent ? t("There is no text to send.") : t("Reading the file…")));
}

const budget = () => (param("budget") ? readDollars(param("budget")) : null);
const formNow = () => JSON.stringify([param("upload"), maker().path, options(), param("budget")]);

function startCard(preview, source, problem) {
  const isReady = source.isCurrent && !preview.isPartial;
  const { estimate } = preview;
  const hasWork = estimate?.calls > 0 || estimate?.cached > 0 || preview.known > 0 || (preview.read === 0 && estimate?.tickets > 0);
  const obstacle = mistakeInChoices() || problem || (isReady && !hasWork && t("There is no text to send."));
  const isBarred = Boolean(obstacle) || Number.isNaN(budget()) || (isReady && preview.needs_change && !param("change"));
  const isMine = start.form === formNow();
  // A press just after a change waits for the estimate, which may yet bar it.
  if (start.isWanted && (isReady || isBarred || !isMine)) {
    start.isWanted = false;
    if (isMine && !isBarred) begin();
  }
  const isStarting = start.isWanted || start.isRunning;
  const isOff = isBarred || isStarting || !(isReady || source.earlier);
  const mayPause = isReady && !obstacle && budget() && estimate.cost_usd > budget();
  return card(t("Estimate"), null,
    h("div", { "aria-live": "polite" },
      obstacle ? h("p.bad", obstacle) : isReady ? figures(estimate, preview) : empty(t("Reading the file…"))),
    isReady && !obstacle && maker().consent?.(preview),
    budgetField(Number.isNaN(budget()) ? t("Write an amount in dollars, such as 5 or $12.50.")
      : mayPause && t("With this budget it would pause at about {share}.", { share: percent(budget() / estimate.cost_usd) })),
    h("div", { role: "alert" }, isMine && start.problem && notice("bad", start.problem)),
    h("button.primary.wide", { onclick: want, "aria-disabled": isOff }, isStarting ? t("Starting…") : maker().start),
    start.isRunning && h("p.muted", t("The tickets are being handed to the workers. A large file takes a few minutes.")));

  // The same form has the same key, so pressing again after a lost reply starts nothing twice.
  function want() {
    endTyping();
    if (start.isRunning || !(isReady || source.earlier)) return;
    const form = formNow();
    start = { form, key: start.form === form ? start.key : crypto.getRandomValues(new Uint32Array(4)).join("-"), isWanted: true };
    redraw();
  }
}

function figures(estimate, { providers, period, known = 0, more_calls: hasMoreCalls }) {
  const { calls, model } = estimate;
  return [
    h("div.large", facts(
      [t("Tickets"), number(estimate.tickets + known)],
      [t("Cost"), estimatedCost(estimate, hasMoreCalls)],
      [t("Time"), calls > 0 && t("about {what}", { what: duration(Math.max(estimate.seconds, 1)) })])),
    facts(
      [t("Period"), period && days(period.start, period.end)],
      [t("Counted before"), known > 0 && number(known)],
      [t("Reused, at no cost"), estimate.cached > 0 && number(estimate.cached)],
      [t("Repeats"), estimate.repeated > 0 && number(estimate.repeated)],
      [t("Without text"), estimate.empty > 0 && number(estimate.empty)],
      [t("Unreadable"), estimate.unreadable > 0 && number(estimate.unreadable)]),
    providers.length === 0 ? notice("warn", t("No worker that can run this is alive. It starts by itself once one is."))
      : calls > 0 && h("p.muted", t("The text goes to {model} at {provider}.", { model, provider: providers.join(", ") })),
  ];
}

async function begin() {
  const [mine, upload] = [start, param("upload")];
  mine.isRunning = true;
  try {
    const { id } = await postWithFile(maker().path, { ...options(), budget: budget() }, { key: mine.key });
    if (sentFiles.has(upload)) sentFiles.set(id, sentFiles.get(upload));
    forgetForm(upload);
    // The form's place in the history goes to the batch, so that Back leads to no used-up form.
    if (param("upload") === upload) location.replace(link("batches", id));
    else say(t("It has started."));
  } catch (error) {
    mine.problem = explainRefusal(error);
    if (param("upload") !== upload) say(mine.problem);
  }
  mine.isRunning = false;
  redraw();
}
