// Batches and results, as every page shows and steers them.

import { action, ask } from "./actions.js";
import { link } from "./address.js";
import { get, maySteer, post } from "./api.js";
import { h } from "./dom.js";
import { Mistake } from "./forms.js";
import * as kinds from "./kinds.js";
import { errorName, explainFlag, explainHoldup, explainPause, fieldLabel, plainly } from "./messages.js";
import { ago, badge, bar, dotted, notice, prose, table, value } from "./parts.js";
import { dollars, number, readDollars, t } from "./words.js";

const TONES = { succeeded: "good", failed: "bad", skipped: "quiet", cancelled: "quiet" };

export const ended = ({ counts }) => Object.keys(TONES).reduce((sum, status) => sum + counts[status], 0);
export const doneOf = (batch) => ended(batch) - batch.counts.cancelled;
export const nameOf = (batch) => batch.name || batch.id;

export function statusName(status) {
  return { succeeded: t("Succeeded"), failed: t("Failed"), skipped: t("Skipped"), cancelled: t("Cancelled") }[status] ?? errorName(status);
}

export const statusBadge = (status) => badge(TONES[status] ?? "quiet", statusName(status));

// What a kind's own pages call its batches and their results, where the usual words don't fit.
export const wordsOf = (kind) => kinds[kind]?.words?.() ?? {};

export const modelName = ({ kind, model }) => model && (wordsOf(kind).model?.(model) ?? model);

export function kindName({ kind, is_report: isReport }) {
  const names = { summarize: t("Summaries"), run: t("Agent turn"), report: t("Report"), compact: t("Shortened conversation") };
  return isReport ? names.report : Object.hasOwn(names, kind) ? names[kind] : wordsOf(kind).name ?? kind;
}

// {tone, label, reason, why}: green only if all went well, and "Running" only if something runs.
export function stateOf(batch) {
  const { state, counts, holdup } = batch;
  if (state === "cancelling") return { tone: "quiet", label: t("Cancelling") };
  if (state === "paused") {
    const [reason, why] = explainPause(batch.pause_reason);
    return { tone: "warn", label: t("Paused"), reason, why, isHeld: true };
  }
  if (state === "running") {
    const why = holdup && explainHoldup(holdup);
    if (!holdup?.is_stopped) return { tone: "busy", label: t("Running"), why };
    if (holdup.code === "queued") return { tone: "busy", label: t("Queued"), why };
    const label = { no_worker: t("No worker"), approval: t("Needs approval") }[holdup.code];
    return { tone: "warn", label: label ?? t("Waiting"), why };
  }
  if (batch.was_cancelled) return { tone: "quiet", label: t("Cancelled") };
  // A kind also speaks for another's batch that it marks as its own, as with `is_report`.
  const own = Object.entries(kinds).map(([name, kind]) => (name === batch.kind || batch[`is_${name}`]) && kind.endOf?.(batch)).find(Boolean);
  if (own) return own;
  if (counts.failed && !counts.succeeded) return { tone: "bad", label: t("Failed") };
  if (counts.failed) return { tone: "warn", label: t("Done, {n} failed", { n: counts.failed }) };
  return counts.succeeded || batch.is_report ? { tone: "good", label: t("Done") } : { tone: "quiet", label: t("Nothing to do") };
}

export const stateBadge = ({ tone, label }) => badge(tone, label);

export function whyNotice({ tone, reason, why }) {
  return why && (tone === "busy" ? h("p.muted", why) : notice(tone, reason && h("strong", reason), h("p", why)));
}

export function progress(batch) {
  const total = batch.counts.total || 1;
  const parts = ["succeeded", "failed", "skipped"].map((status) => [TONES[status], batch.counts[status] / total]);
  const meaning = { role: "progressbar", "aria-label": t("Progress"), "aria-valuenow": doneOf(batch), "aria-valuemax": total };
  return bar([...parts, ["busy", batch.running / total]], meaning);
}

export const nameCell = (batch) => [
  h("a.name", { href: link("batches", batch.id) }, nameOf(batch)),
  h("small", dotted(kindName(batch), batch.variant ?? modelName(batch))),
];

export function stateCell(batch) {
  const state = stateOf(batch);
  return [stateBadge(state), state.reason && h("small", state.reason)];
}

export function batchTable(batches) {
  return table(batches, [
    [t("Batch"), "lead", nameCell],
    [t("State"), "state", stateCell],
    [t("Progress"), "gauge", progress],
    [t("Jobs"), "figure", (batch) => [number(doneOf(batch)), h("span.muted", ` / ${number(batch.counts.total)}`)]],
    [t("Cost"), "figure", (batch) => dollars(batch.usage.cost_usd)],
    [t("Started"), "figure.muted.bare", (batch) => ago(batch.created_at)],
  ]);
}

// Pause or resume, and cancel. A single job is a batch of one, so this serves it too.
export function steering(batch) {
  const path = `batches/${batch.id}`;
  if (!maySteer(batch) || !["running", "paused"].includes(batch.state)) return null;
  const cancel = () => ask({
    title: t("Cancel {name}?", { name: nameOf(batch) }),
    text: t("Jobs that haven't started are dropped for good. The results so far are kept."),
    confirm: t("Cancel the rest"), style: "danger",
    run: () => post(`${path}/cancel`),
  });
  return [
    batch.state === "running" ? action(t("Pause"), () => post(`${path}/pause`))
      : batch.pause_reason.code !== "budget_reached" ? action(t("Resume"), () => post(`${path}/resume`), { style: "primary" })
      : h("button.primary", { onclick: () => askForBudget(batch) }, t("Raise the budget…")),
    h("button", { onclick: cancel }, t("Cancel…")),
  ];
}

function askForBudget(batch) {
  const [spent, done] = [batch.usage.cost_usd ?? 0, ended(batch)];
  const least = Math.max(spent, batch.budget_usd ?? 0);
  ask({
    title: t("Raise the budget"),
    text: [
      t("It has spent {spent} of {budget}.", { spent: dollars(spent), budget: dollars(batch.budget_usd) }), " ",
      done > 0 && spent > 0 && t("At this rate, all of it costs about {cost}.", { cost: dollars((spent * batch.counts.total) / done) }),
    ],
    field: { label: t("New budget in all, in US dollars"), inputmode: "decimal" },
    confirm: t("Resume"),
    run(text) {
      const budget = readDollars(text);
      if (Number.isNaN(budget)) throw new Mistake(t("Write an amount in dollars, such as 5 or $12.50."), "answer");
      if (budget <= least) throw new Mistake(t("The new budget must be more than {least}.", { least: dollars(least) }), "answer");
      return post(`batches/${batch.id}/resume`, { query: { budget } });
    },
  });
}

export async function retry(id) {
  const { retried } = await post(`batches/${id}/retry`);
  if (!retried) return t("There is no failed job to retry.");
  const batch = await get(`batches/${id}`);
  if (batch.state === "paused") return t("One job will run again once this is resumed.|{n} jobs will run again once this is resumed.", { n: retried });
  const { tone, why } = stateOf(batch);
  return batch.state === "running" && tone !== "busy"
    ? `${t("One job is waiting to run again.|{n} jobs are waiting to run again.", { n: retried })} ${why}`
    : t("Trying one job again.|Trying {n} jobs again.", { n: retried });
}

export const failedAgain = (retries) => retries > 0 && t("Failed again after one retry|Failed again after {n} retries", { n: retries });

export function errorLine({ code, message }) {
  if (code === "erased") return h("p.muted", t("Its text has been erased."));
  return [h("strong.bad", errorName(code)), prose(plainly(message))];
}

// A result of any kind. `chip` draws one of its fields.
export function outcome(result, chip = (name, given) => badge("quiet", fieldLabel(name, given))) {
  const { status, summary, output, error, flags } = result;
  const answer = result.answer ?? result.pred;
  return [
    summary.length > 0 ? value(summary) : answer != null && value(answer),
    output != null && result.kind !== "report" && value(output),
    error ? errorLine(error) : status !== "succeeded" && statusBadge(status),
    h("div.chips",
      Object.entries(result.fields).map(([name, given]) => chip(name, given)),
      flags.map((flag) => badge("warn", explainFlag(flag)))),
  ];
}

// `hasMoreCalls` is for a report, whose estimate leaves out the few calls that name its topics.
export function estimatedCost({ cost_usd: cost, calls, embedding_tokens: embedded, is_local: isLocal }, hasMoreCalls) {
  if (isLocal) return t("Free");
  if (calls === 0 && !embedded) return hasMoreCalls ? t("Only for naming topics") : t("Free");
  return cost === null ? t("Unknown") : t("about {what}", { what: dollars(cost < 0.1 ? Number(cost.toPrecision(1)) : cost) });
}
