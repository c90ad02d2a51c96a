// Correcting a series' topics, the list of those edits, and a model's check of the topics.

import { ask } from "../actions.js";
import { change, link, param } from "../address.js";
import { get, maySubmit, post } from "../api.js";
import { live, refresh, use } from "../data.js";
import { h } from "../dom.js";
import { Mistake } from "../forms.js";
import { KEEP, explainRefusal } from "../messages.js";
import { ago, badge, bar, card, dotted, empty, loaded, notice, pageOf, pager, table } from "../parts.js";
import { language, number, percent, t } from "../words.js";
import { stateBadge, stateOf, steering } from "../work.js";
import { current, ticketLink } from "./drawing.js";
import { languageName } from "./settings.js";

const LONGEST_NAME = 100;
const MOST_PARTS = 20;
const MOST_COMPARED = 2;
const EDITS_A_PAGE = 20;

export const editSentences = () => [
  [/^t\d+ has that name\..*/, t("A topic has that name already. Choose another.")],
  [/^Those are one topic already.*/, t("Those are one topic already.")],
  [/^There is no edit .*/, t("That edit has been undone already.")],
  [/^Edit (\d+) uses a topic that this one made\..*/, t("Undo edit {a} first", KEEP)],
  [/^Several tickets have the id (".*")\..*/, t("Several tickets of this period have the id {a}, so it can't be moved.", KEEP)],
  [/^The series has no topics yet\..*/, t("The series has no topics yet. You can give yours with its next export.")],
  [/^The list of topics: a topic's name .*/, t("A topic's name may have at most 100 characters.")],
];

const opener = (label, question, style = "") => h(`button.${style}`, { onclick: question }, label);
const quoted = (name) => `“${name}”`;

// Gives a function that sends an edit as of the `revision` that its reader saw. If someone else's
// came first, the reader is told what that was, and the same button then goes ahead.
function editor(series, { revision, last_edit: last }) {
  return async (action, json) => {
    try {
      const reply = await post(`series/${action}`, { json: { series: series.name, revision, ...json } });
      await refresh();
      return reply;
    } catch (error) {
      if (error.code !== "stale_edit") throw error;
      const [now] = await Promise.all([get("series/edits/told", { series: series.name, language }), refresh()]);
      const made = now.edits.filter((edit) => edit.number > last && !edit.undone).map(({ text }) => text).reverse();
      if (made.length < now.revision - revision) made.push(t("An edit was undone."));
      [revision, last] = [now.revision, now.last_edit];
      throw new Mistake([t("Someone has edited the topics meanwhile, so nothing was changed."), ...made, t("If you still want this, press the button again.")].join(" "));
    }
  };
}

const isTaken = (name, topics) => topics.some((topic) => topic.name.toLowerCase() === name.toLowerCase())
  && t("A topic is called {name} already. Choose another name, or merge the two.", { name: quoted(name) });

export const linesOf = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);

const newTopicsField = (topics, more) => ({
  name: "topics", type: "textarea", label: t("New topics, one on each line"),
  hint: t("A description helps, as in “Refunds: the money hasn't come back”."),
  check: (text) => linesOf(text).map((line) => isTaken(line.split(": ")[0], topics)).find(Boolean),
  ...more,
});

const choices = (topics) => topics.toSorted((a, b) => a.name.localeCompare(b.name)).map(({ id, name, count }) => [id, `${name} (${number(count)})`]);

export function topicTools(series, report) {
  const topic = report.topics.find(({ id }) => id === report.topic);
  if (!series.mayEdit || !topic) return null;
  const [others, name] = [report.topics.filter((other) => other !== topic), quoted(topic.name)];
  const rename = (send = editor(series, report)) => ask({
    title: t("Rename the topic"),
    text: t("It has your name in every period, and in every language."),
    fields: [{ name: "name", label: t("Name"), value: topic.name, required: true, maxlength: LONGEST_NAME, check: (text) => isTaken(text, others) }],
    confirm: t("Rename"),
    run: (values) => send("rename", { topic: topic.id, ...values }).then(() => t("Renamed. You can undo it under Corrections.")),
  });
  const merge = (send = editor(series, report)) => ask({
    title: t("Merge {name} into another topic", { name }),
    text: t("Its tickets and its history move there, in every period."),
    fields: [{ name: "kept", label: t("Merge into"), required: true, options: [["", ""], ...choices(others)] }],
    confirm: t("Merge"),
    async run({ kept }) {
      await send("merge", { topics: [kept, topic.id] });
      change({ topic: kept, page: null }, { replace: true });
      return t("Merged. You can undo it under Corrections.");
    },
  });
  const split = (send = editor(series, report)) => ask({
    title: t("Split {name}", { name }),
    text: t("Its tickets are divided by what they say, in every period. Later tickets follow."),
    fields: ({ how }) => [
      { name: "how", label: t("How"), wide: true, options: [["found", t("Find its parts for me")], ["named", t("Take out topics that I name")]] },
      how === "named" ? newTopicsField(report.topics, { required: true })
        : { name: "parts", label: t("Number of parts"), type: "number", value: 2, min: 2, max: MOST_PARTS, required: true },
    ],
    confirm: t("Split"),
    run: ({ parts = 2, topics = "" }) => send("split", { topic: topic.id, parts: Number(parts), into: linesOf(topics) }).then(follow),
  });
  return h("div.tools",
    opener(t("Rename…"), () => rename()), others.length > 0 && opener(t("Merge…"), () => merge()), opener(t("Split…"), () => split()));
}

export function askToMove(series, report, ids) {
  const [send, others] = [editor(series, report), report.topics.filter(({ id }) => id !== report.topic)];
  ask({
    title: t("Move one ticket|Move {n} tickets", { n: ids.size }),
    text: t("Later tickets follow, if most of those like them were moved."),
    fields: [{ name: "to", label: t("Move to"), required: true, options: [["", ""], report.topic !== "none" && ["none", t("Fits no topic")], ...choices(others)] }],
    confirm: t("Move"),
    async run({ to }) {
      await send("move", { tickets: [...ids], to, period: report.period });
      ids.clear();
      return t("Moved. You can undo it under Corrections.");
    },
  });
}

export function translateOffer(series, { can_translate: canTranslate, made_in: madeIn, topics }) {
  const names = { from: languageName(madeIn), to: languageName(series.language), n: topics.length };
  const translate = () => ask({
    title: t("Name the topics in {to}", names),
    text: t("The model names each of the {n} topics, and their themes, in one short call. Later reports do the same for new topics. Readers of {from} see no change.", names),
    confirm: t("Name them"),
    run: () => post("series/translate", { json: { series: series.name, language: series.language } }).then(follow),
  });
  return canTranslate && !param("job") && h("p.muted",
    t("This series is made in {from}, and so are its topics' names and its quotes.", names), " ",
    maySubmit() && opener(t("Name the topics in {to}…", names), translate, "link"));
}

// A worker splits, adds, translates and checks topics. The address has its job.
const follow = ({ id }) => change({ job: id });

function useJob(id) {
  const path = `series/jobs/${encodeURIComponent(id)}`;
  return use(path, [], async ({ signal, previous }) => {
    if (previous?.state === "finished") return previous;
    const [outcome, batch] = await Promise.all([path, `batches/${encodeURIComponent(id)}`].map((one) => get(one, {}, { signal })));
    if (outcome.state === "finished") setTimeout(refresh);
    return { ...outcome, batch };
  });
}

export function jobNotice(series) {
  const tell = (tone, ...content) => h(`div.notice.toolbar.series-job.${tone}`, content);
  const close = h("button", { onclick: () => change({ job: null }, { replace: true }) }, t("Close"));
  const told = ({ state, problem, topics, batch }) => {
    if (state !== "finished") {
      const stands = stateOf(batch);
      return tell(stands.tone, h("p", stateBadge(stands), " ", stands.tone === "busy" ? t("A worker is going through the topics…") : stands.why), h("div.tools", steering(batch)));
    }
    if (problem) return tell("bad", h("p", explainProblem(problem)), close);
    const made = topics.length <= MOST_PARTS + 1 ? topics.map(({ id, name }) => h("a", { href: series.href({ topic: id }) }, name)) : [];
    return tell("good", h("p", dotted(h("strong", t("Done")), ...made)), close);
  };
  return param("job") && h("div", { role: "status" }, loaded(useJob(param("job")), told));
}

function explainProblem(problem) {
  if (problem.code === "cancelled") return t("It was cancelled.");
  if (problem.code !== "cannot_split") return explainRefusal(problem);
  return problem.message.startsWith("No group")
    ? t("None of its tickets are like the topic that you named. Add a description in the customers' words, and try again.")
    : t("Its tickets are too few or too much alike to be split. You can tick single tickets and move them.");
}

export function correctionsTab(series) {
  const source = current("series/edits/told", { series: series.name, language });
  const give = () => ask({
    title: t("Add topics of your own"),
    text: t("Tickets that fit them move there, in every period. Later tickets follow."),
    fields: [newTopicsField([], { required: true, rows: 5 })],
    confirm: t("Add"),
    run: ({ topics }) => post("series/give", { json: { series: series.name, topics: linesOf(topics) } }).then(follow),
  });
  return loaded(source, (log) => [
    card(t("Edits"), series.mayEdit && opener(t("Add topics of your own…"), give),
      h("p.muted", t("To rename, merge or split a topic, or to move its tickets, open it in the report.")),
      editList(series, log)),
    checkCard(series, log),
  ]);
}

function editList(series, log) {
  const page = pageOf("page", log.edits.length, EDITS_A_PAGE);
  const undo = ({ number: edit, text }, send = editor(series, log)) => ask({
    title: t("Undo this edit?"), text, confirm: t("Undo"), run: () => send("undo", { edit }).then(() => t("Undone")),
  });
  const state = (edit) => (edit.undone ? badge("quiet", t("Undone"))
    : series.mayEdit && (edit.undo_first ? h("small", t("Undo edit {a} first", { a: edit.undo_first }))
      : h("button", { onclick: () => undo(edit), "aria-label": t("Undo edit {n}…", { n: edit.number }) }, t("Undo…"))));
  return log.edits.length ? [
    table(log.edits.slice(page.start, page.stop), [
      [t("Edit"), "whole", ({ number: n, text, at, by, undone }) => [h(undone ? "s" : "span", text), h("small", dotted(t("Edit {n}", { n }), by, ago(at)))]],
      [t("Actions"), "actions", state],
    ], (edit) => edit.number),
    pager(page),
  ] : empty(t("Nobody has edited the topics."));
}

function checkCard(series, { check: jobId, edits }) {
  const count = (name, label, value, max) => ({ name, label, value, max, min: 1, type: "number", required: true });
  const check = () => ask({
    title: t("Check the topics"),
    fields: ({ largest, sample }) => [
      count("largest", t("How many of the largest topics"), 10, 50),
      count("sample", t("Tickets of each"), 30, 200),
      h("p.muted", t("This takes up to {n} short calls to the model.", { n: largest * (Number(sample) + MOST_COMPARED) || 0 })),
    ],
    confirm: t("Check"),
    run: ({ largest, sample }) => post("series/check", { json: { series: series.name, largest: Number(largest), sample: Number(sample) } }).then(follow),
  });
  const source = jobId && useJob(jobId);
  return card(t("How right are the topics?"), maySubmit() && opener(t("Check the topics…"), check),
    source && source.error?.code !== "not_found" ? loaded(source, (outcome) => verdicts(series, outcome, edits))
      : h("p.muted", t("The model can read random tickets of the largest topics, and judge whether each belongs under its topic's name.")));
}

function verdicts(series, { checked, batch }, edits) {
  const url = live("series/settings", { series: series.name }, "once").data?.settings.ticket_url;
  const topics = current("series/topics", { series: series.name }).data?.topics ?? [];
  const topicLink = ({ id, name }) => h("a.name", { href: link("reports", series.name, { topic: id }) }, name);
  const twins = (ids) => topics.filter(({ id }) => ids.includes(id)).map((other) => h("small", t("It may be one problem with:"), " ", topicLink(other)));
  const precision = ({ precision: share, interval }) => (share === null ? t("Not judged")
    : [h("strong", percent(share)), " ", h("span.muted", `(${interval.map(percent).join("–")})`)]);
  return [
    notice("quiet", h("strong", t("This is a model's judgement. No person has checked it.")), " ",
      t("The 95% range in brackets allows for the luck of the sample, and not for the model's mistakes."), " ",
      h("small", dotted(batch.model, ago(batch.finished_at)))),
    edits.some(({ at }) => new Date(at) > new Date(batch.created_at)) && notice("warn", t("The topics have been edited since this check, so it may no longer hold.")),
    table(checked, [
      [t("Topic"), "whole", ({ wrong_ticket_ids: wrong, same_as: same, ...topic }) => [
        topicLink(topic), twins(same),
        h("small", wrong.length > 0 && [t("Judged not to belong:"), " ", dotted(...wrong.map((one) => ticketLink(one, url)))]),
      ]],
      [t("Share that belongs"), "gauge", ({ precision: share }) => bar([["busy", share ?? 0]])],
      [t("Precision"), "figure", precision],
      [t("Judged"), "figure.muted", ({ judged, count }) => `${number(judged)} / ${number(count)}`],
    ]),
  ];
}
