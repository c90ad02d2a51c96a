// Questions: asking one, the earlier ones, and one question from its progress to its answer.

import { action, ask } from "../actions.js";
import { go, link, param } from "../address.js";
import { isAdmin, maySteer, maySubmit, post, postOnce } from "../api.js";
import { SLOWLY, live, use } from "../data.js";
import { h } from "../dom.js";
import { Mistake, budgetField, form } from "../forms.js";
import { list, useList } from "../lists.js";
import { explainRefusal, fieldLabel, fieldName } from "../messages.js";
import { filterBar, filters, seriesNames, ticketLinks, topicName } from "../pages/filters.js";
import { ago, badge, bar, card, dotted, empty, facts, heading, loaded, loadedPage, notice, pageOf, pager, searchBox, table, value } from "../parts.js";
import { days, dollars, number, percent, readDollars, t } from "../words.js";
import { errorLine, estimatedCost, retry, stateBadge, stateOf, statusBadge, steering, whyNotice } from "../work.js";

const QUOTES_A_PAGE = 10;
const CHARACTERS_A_PRICE = 50;

export default {
  sections: () => [{ path: "ask", name: t("Ask"), place: 130, all: askPage, one: questionPage }],
  ofJob: (id) => h("a.button", { href: link("ask", id) }, t("Open the question")),
  words: () => ({ name: t("Question") }),
};

function askPage() {
  const earlier = useList("questions", "questions", { words: param("q") });
  return [
    heading(t("Ask"), { about: t("Count the tickets that fit a question which no topic foresaw.") }),
    maySubmit() && h("section.card", form("ask", { fields: questionFields, submit: t("Ask"), run: begin })),
    card(t("Earlier questions"), searchBox(t("Search the questions")),
      list(earlier, param("q") ? t("No question has these words.") : t("Nobody has asked a question yet."), questionTable)),
  ];
}

function questionFields({ question }, isFinal) {
  const example = t("How many customers threatened to cancel last month, and why?");
  const json = { question: question.trim() || example, ...filters() };
  // The wording hardly moves the price, so typing doesn't ask for it anew at each key.
  const inputs = [filters(), Math.floor(question.length / CHARACTERS_A_PRICE)];
  const price = isFinal && use("price", inputs, ({ signal }) => post("question-previews", { json, signal }), SLOWLY);
  return [
    {
      name: "question", label: t("Your question"), type: "textarea", rows: 2, value: param("question"), placeholder: example,
      required: true, maxlength: 1000, hint: t("Ask one plain thing. Add “why” to get the reasons too."),
    },
    filterBar(),
    price && h("div.quote.price", { "aria-live": "polite" }, loaded(price, priceOf)),
    price.data?.cost_usd !== null && budgetField(),
  ];
}

function priceOf({ tickets, read, cost_usd: cost, model }) {
  return tickets === 0 ? h("p", t("No summarized ticket is within these filters and dates.")) : [
    facts(
      [t("Tickets"), number(tickets)],
      [t("To be read"), read === tickets ? t("All") : number(read)],
      [t("Cost"), estimatedCost({ cost_usd: cost })],
      [t("Model"), model]),
    h("small", t("A question that names a period may read fewer.")),
  ];
}

async function begin({ question, budget }) {
  const json = { question, ...filters() };
  const { tickets } = await post("question-previews", { json });
  if (!tickets) throw new Mistake(t("No summarized ticket is within these filters and dates."));
  go("ask", (await postOnce("questions", { ...json, budget: budget ? readDollars(budget) : null })).id);
}

const counted = (count, isExact) => (isExact ? number(count) : t("about {what}", { what: number(count) }));

function questionTable(questions) {
  const state = ({ state: name, count, tickets, is_exact: isExact }) => {
    if (name === "pending") return badge("busy", t("Under way"));
    if (name !== "succeeded") return name === "paused" ? badge("warn", t("Paused")) : statusBadge(name);
    return count === null ? h("span.muted", t("No count")) : [h("strong", counted(count, isExact)), h("span.muted", ` / ${number(tickets)}`)];
  };
  return table(questions, [
    [t("Question"), "lead.long", ({ id, question }) => h("a.name", { href: link("ask", id) }, question ?? id)],
    [t("Answer"), "state", state],
    [t("Date"), "figure.muted.bare", ({ at }) => ago(at)],
  ]);
}

function questionPage(id) {
  const path = encodeURIComponent(id);
  return loadedPage(id, live(`batches/${path}`), (job) => {
    if (job.kind !== "ask") return [heading(id), notice("bad", explainRefusal({ code: "not_found", message: "" }))];
    const top = (title, more) => heading(title ?? t("Question"), {
      parent: { href: link("ask"), text: t("Ask") },
      about: dotted(job.submitted_by, ago(job.created_at), job.model),
      ...more,
    });
    if (job.state !== "finished") return underWay(job, top);
    if (job.counts.succeeded) return answered(job, top);
    const [ended, given] = [`jobs/${path}`, `jobs/${path}/input`].map((part) => live(part, {}, job.finished_at).data);
    return [
      top(given?.input, { state: stateBadge(stateOf(job)), tools: job.counts.failed > 0 && maySteer(job) && action(t("Retry"), () => retry(id)) }),
      ended?.result?.error && notice("bad", errorLine(ended.result.error)),
    ];
  });
}

function underWay(job, top) {
  const { asked, calls = 0 } = live("questions").data?.questions.find(({ id }) => id === job.id) ?? {};
  const { text: question, ...within } = asked ?? {};
  const most = asked && use("calls", job.id, () => post("question-previews", { json: { question, ...within } }), "once").data?.calls;
  const state = stateOf(job);
  const meter = { role: "progressbar", "aria-label": t("Progress"), "aria-valuenow": calls, "aria-valuemax": most };
  return [
    top(question, { state: stateBadge(state), tools: steering({ ...job, name: question }) }),
    whyNotice(state),
    card(t("Progress"), null,
      most && bar([["busy", Math.min(calls / most, 1)]], meter),
      facts(
        [t("Calls to the model"), most && t("{done} of up to about {n}", { done: calls, n: most })],
        [t("Budget"), job.budget_usd && dollars(job.budget_usd)]),
      h("p.muted", t("Each ticket is judged in a call of its own. You can leave this page, and find the answer under “Earlier questions”."))),
  ];
}

function answered(job, top) {
  const source = live(`questions/${job.id}`, {}, job.finished_at);
  return [
    top(source.data?.question, { tools: source.data && maySubmit() && answerTools(job, source.data) }),
    loaded(source, (answer) => (answer.count === null
      ? notice("warn", h("strong", t("The summaries can't answer this question.")), h("p", t("Ask about something that a short summary of one ticket would show.")))
      : [
        countCard(job, answer),
        answer.count > 0 && h("div.pair.even", trendCard(answer), reasonsCard(answer)),
        answer.matches.length > 0 && evidenceCard(job, answer),
      ])),
  ];
}

function answerTools(job, { question, series, topic, reading, read }) {
  const making = (name) => live("series/settings", { series: name }, job.id).data;
  const names = seriesNames()?.filter((name) => isAdmin() || maySteer({ submitted_by: making(name)?.owner })) ?? [];
  const track = () => ask({
    title: t("Count this in every report"),
    text: t("Each report of the series then has its new tickets judged for this question, which adds to its cost."),
    fields: [
      { name: "series", label: t("Series"), value: series, options: names.map((name) => [name, name]) },
      { name: "name", label: t("What reports call it"), required: true },
    ],
    confirm: t("Track"),
    async run(json) {
      await post("series/track", { json: { ...json, job: job.id } });
      return t("The next report of {series} will count it.", json);
    },
  });
  return [
    h("a.button", { href: link("ask", null, { question, series, topic }) }, t("Reword it")),
    reading.can_answer && read > 0 && names.length > 0 && h("button", { onclick: track }, t("Track…")),
  ];
}

function countCard(job, answer) {
  const { count, low, high, tickets, read, undated, reading, series, topic } = answer;
  const { since, until } = reading;
  const period = since && until ? days(since, until) : since ? t("Since {day}", { day: days(since) }) : until && t("Up to {day}", { day: days(until) });
  const isExact = read === tickets;
  return h("section.card.answer", { "aria-label": t("Answer") },
    tickets === 0 ? h("p.name", t("No summarized ticket is within these filters and dates.")) : [
      h("p", h("strong", counted(count, isExact)), " ", t("of {n} tickets ({share})", { n: tickets, share: percent(count / tickets) })),
      bar([["busy", low / tickets], ["past", (high - low) / tickets]]),
    ],
    h("div.quote", h("small", t("The model was asked this of each ticket. Check that it is what you meant.")), h("p.name", reading.criterion)),
    facts(
      [t("95% interval"), !isExact && t("{low} to {high}", { low, high })],
      [t("Tickets read"), tickets > 0 && (isExact ? t("All") : number(read))],
      [t("Period"), period || t("Any date")],
      [t("Series"), series],
      [t("Topic"), topic && (topicName(series, topic) ?? topic)],
      [t("Narrowed by"), answer.narrowed_by.map(fieldName).join(", ")],
      [t("Cost"), job.usage.cost_usd === null ? t("Unknown") : dollars(job.usage.cost_usd)]),
    tickets > 0 && h("small",
      t("The count goes by the summaries, and doesn't allow for the model's own mistakes."), " ",
      undated > 0 && period && t("For {n} of the tickets, the date is the day they were summarized.", { n: undated })));
}

function trendCard({ trend }) {
  if (!trend) return card(t("Trend"), null, empty(t("Too few tickets have different dates to show a trend.")));
  const [day, most] = [days(trend.halfway), Math.max(trend.earlier_share, trend.later_share) || 1];
  const mark = { rising: ["bad", `↑ ${t("Up")}`], falling: ["good", `↓ ${t("Down")}`], steady: ["quiet", t("No clear change")] };
  const halves = [{ id: t("Before {day}", { day }), share: trend.earlier_share }, { id: t("Since {day}", { day }), share: trend.later_share }];
  return card(t("Trend"), badge(...mark[trend.direction]), table(halves, [
    [t("Period"), "lead", ({ id }) => id],
    [t("Share"), "gauge", ({ share }) => bar([["busy", share / most]])],
    [t("Of its tickets"), "figure", ({ share }) => percent(share)],
  ]));
}

function reasonsCard({ reasons, read, tickets }) {
  const total = reasons.reduce((sum, { count }) => sum + count, 0);
  return reasons.length > 0 && card(t("Why"), null, table(reasons, [
    [t("Reason"), "lead", ({ name }) => name ?? t("other or none given")],
    [t("Share"), "gauge", ({ count }) => bar([["busy", count / total]])],
    [t("Tickets"), "figure", ({ count }) => counted(count, read === tickets)],
  ], ({ name }) => name));
}

function evidenceCard(job, { matches, count, series }) {
  const page = pageOf("page", matches.length, QUOTES_A_PAGE);
  const source = live(`questions/${job.id}`, page.start ? { cursor: page.start } : {}, job.finished_at);
  return card(t("Evidence"), matches.length < count && h("span.muted", t("The {n} that were read and fit", { n: matches.length })),
    loaded(source, ({ quotes }) => (quotes.length ? table(quotes, [
      [t("Id"), "id", (quote) => ticketLinks(quote, quote.url, series)],
      [t("Summary"), "whole", ({ summary, fields, reason }) => [
        value(summary),
        h("div.chips", reason && badge("busy", reason), Object.entries(fields).map((pair) => badge("quiet", fieldLabel(...pair)))),
      ]],
    ], (quote) => quote.job_id) : empty(t("These summaries are no longer kept.")))),
    pager(page));
}
