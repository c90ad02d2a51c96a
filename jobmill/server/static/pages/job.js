// The list of single jobs, and one job of any kind with its timeline.

import { action } from "../actions.js";
import { change, link, param } from "../address.js";
import { maySteer } from "../api.js";
import { live } from "../data.js";
import { h } from "../dom.js";
import * as kinds from "../kinds.js";
import { arrivals, list, useList } from "../lists.js";
import { explainPause } from "../messages.js";
import { ago, badge, card, dotted, empty, facts, folded, heading, jobLink, loaded, loadedPage, notice, prose, select, sessionLink, table, unbroken, value } from "../parts.js";
import { dollars, number, t } from "../words.js";
import { failedAgain, kindName, modelName, nameOf, outcome, retry, stateBadge, stateOf, statusBadge, steering, whyNotice } from "../work.js";
import { approvalsOf } from "./approvals.js";
import { timeline } from "./timeline.js";

export default {
  sections: () => [{ path: "jobs", name: t("Jobs"), place: 340, all: jobsPage, one: jobPage }],
};

function jobsPage() {
  const jobs = useList("jobs", "jobs", { failed: param("show") === "failed" }, (id) => `jobs/${id}`);
  const filter = select(t("Filter"), param("show"), [["", t("All jobs")], ["failed", t("Only failures")]], (show) => change({ show, after: null }));
  return [
    heading(t("Jobs"), { about: t("Single jobs and agents' turns that have ended."), tools: [arrivals(jobs), filter] }),
    h("section.card", list(jobs, param("show") ? t("No job has failed.") : t("No job yet."), jobTable)),
  ];
}

function jobTable(jobs) {
  return table(jobs, [
    [t("Job"), "id.long", (job) => [
      jobLink(job.id),
      h("small", dotted(kindName(job), job.result?.session ? sessionLink(job.result.session) : job.result?.id !== "1" && job.result?.id)),
    ]],
    [t("Result"), "whole", jobOutcome],
    [t("Ended"), "figure.muted.bare", (job) => ago(job.finished_at)],
    [t("Actions"), "actions", retryButton],
  ]);
}

// For a row of a list, which has no more than the job itself.
export function jobOutcome({ result, retries, state, holdup }) {
  if (result) return [outcome(result), result.status === "failed" && h("p.warn", failedAgain(retries))];
  if (state === "paused") return badge("warn", t("Paused"));
  return stateBadge(stateOf({ state: "running", holdup }));
}

// It stays while the job runs again, so that the focus has somewhere to be.
export function retryButton(job) {
  const hasFailed = job.result?.status === "failed";
  return maySteer(job) && (hasFailed || (!job.result && job.retries > 0))
    && action(t("Retry"), () => retry(job.id), { name: t("Retry {id}", job), isOff: !hasFailed });
}

export function jobPage(id) {
  const path = `jobs/${encodeURIComponent(id)}`;
  const batch = live(`batches/${encodeURIComponent(id.split(".")[0])}`).data;
  return loadedPage(id, live(path), (job) => {
    const { result } = job;
    const version = result ? `${result.status} ${job.retries}` : undefined;
    const [given, steps] = [live(`${path}/input`, {}, version).data, live(`${path}/timeline`, {}, version)];
    const isSingle = batch?.id === id;
    const state = batch && !result && waitingState(job, batch);
    const ownId = result?.id ?? given?.id;
    const title = ownId && !(isSingle && ownId === "1") ? ownId : id;
    return [
      heading(title, {
        parent: batch && !isSingle ? { href: link("batches", batch.id), text: nameOf(batch) } : { href: link("jobs"), text: t("Jobs") },
        state: result ? statusBadge(result.status) : state && stateBadge(state),
        about: dotted(kindName(job), result?.session && sessionLink(result.session), job.submitted_by, ago(job.created_at), title !== id && unbroken(id)),
        tools: [kinds[job.kind]?.ofJob?.(id), isSingle && [steering(batch), retryButton(job)]],
      }),
      result?.status === "failed" && job.retries > 0 && notice("warn", dotted(failedAgain(job.retries), ago(job.finished_at))),
      approvalsOf(live(path)),
      state && !job.approval && whyNotice(state),
      h("div.pair.even",
        card(t("Input"), null, input(result?.question ?? result?.input ?? steps.data?.input ?? given?.input, job)),
        card(t("Result"), null, result ? resultView(job) : empty(t("It hasn't ended yet.")))),
      card(t("Timeline"), null, loaded(steps, (found) => timeline(found.timeline))),
      result && h("div.card", folded("record", t("The whole record, as JSON"), h("pre.text", JSON.stringify(result, null, 2)))),
    ];
  });
}

// A turn can also be held by the pause of an earlier one.
function waitingState(job, batch) {
  if (!job.pause_reason || batch.pause_reason) return stateOf(batch);
  const [reason, why] = explainPause(job.pause_reason);
  return { tone: "warn", label: t("Waiting"), reason, why };
}

function input(text, job) {
  if (job.result?.erased) return empty(t("Its text has been erased."));
  if (text == null) return empty(job.result ? t("The input isn't kept once a job is done.") : t("Loading…"));
  if (typeof text !== "string" || ["summarize", "run"].includes(job.kind)) return value(text);
  try {
    return value(JSON.parse(text));
  } catch {
    return prose(text);
  }
}

function resultView({ result, follow_up: followUp }) {
  return [
    outcome(result),
    result.summary.length > 0 && result.answer != null && value(result.answer),
    Object.keys(result.metadata).length > 0 && value(result.metadata),
    facts(
      [t("Expected"), result.gold],
      [t("Score"), result.score != null && number(result.score)],
      [t("Model"), modelName(result)],
      [t("Tokens"), number(result.usage.input_tokens + result.usage.output_tokens)],
      [t("Cost"), result.cached ? t("Reused, at no cost") : result.usage.cost_usd !== null && dollars(result.usage.cost_usd)],
      [t("Followed by"), followUp && jobLink(followUp)]),
  ];
}
