// The list of batches, and one batch: its progress, its failures and its results.

import { action } from "../actions.js";
import { change, link, param } from "../address.js";
import { maySteer } from "../api.js";
import { live } from "../data.js";
import { h } from "../dom.js";
import * as kinds from "../kinds.js";
import { arrivals, list, useList } from "../lists.js";
import { plainly } from "../messages.js";
import { ago, card, dotted, facts, heading, jobLink, loaded, loadedPage, notice, pageOf, pager, select, shortened, table, unbroken } from "../parts.js";
import { dollars, duration, number, t } from "../words.js";
import {
  batchTable, doneOf, errorLine, failedAgain, kindName, modelName, nameOf, progress, retry, stateBadge, stateOf, steering, whyNotice, wordsOf,
} from "../work.js";
import { downloadCard } from "./download.js";
import { jobPage } from "./job.js";
import { resultsCard } from "./results.js";

const FAILURES_A_PAGE = 5;
const FAILURE_IS_NEWS_MS = 3 * 86_400_000;

export default {
  sections: () => [{ path: "batches", name: t("Batches"), place: 140, all: batchesPage, one: batchPage }],
  attention() {
    const batches = live("overview").data?.batches ?? [];
    return batches.map((batch, place) => {
      const { tone, label, reason, why, isHeld } = stateOf(batch);
      const isLatest = !batches.slice(0, place).some((newer) => newer.kind === batch.kind && newer.name === batch.name);
      const isNewFailure = tone === "bad" && isLatest && Date.now() - Date.parse(batch.finished_at) < FAILURE_IS_NEWS_MS;
      const isSpokenFor = batches.some((other) => other.follow_up === batch.id && stateOf(other).isHeld);
      return (isHeld || isNewFailure) && !isSpokenFor
        && { tone, title: `${nameOf(batch)}: ${reason ?? label}`, text: why, href: link("batches", batch.id) };
    });
  },
};

function batchesPage() {
  const own = live("kinds", {}, "once").data?.kinds.map(({ name }) => name) ?? [];
  const names = [...new Set(["summarize", ...Object.keys(kinds).filter((kind) => wordsOf(kind).name && !kinds[kind].ofJob), ...own, param("kind")])].filter(Boolean);
  const filter = select(t("Kind"), param("kind"), [["", t("All kinds")], ...names.map((kind) => [kind, kindName({ kind })])],
    (kind) => change({ kind, after: null }));
  const batches = useList("batches", "batches", { kind: param("kind") }, (id) => `batches/${id}`);
  return [heading(t("Batches"), { tools: [arrivals(batches), filter] }), h("section.card", list(batches, t("No batch yet."), batchTable))];
}

function batchPage(id) {
  if (id.startsWith("j-")) return jobPage(id);
  return loadedPage(id, live(`batches/${encodeURIComponent(id)}`), (batch) => {
    // A kind may give its batch's page a parent, a state, tools, and a view above the usual or instead.
    const own = Object.values(kinds).map((kind) => kind.ofBatch?.(batch)).find(Boolean) ?? {};
    const state = own.state ?? stateOf(batch);
    return [
      heading(nameOf(batch), {
        parent: own.parent ?? { href: link("batches"), text: t("Batches") },
        state: !param("beside") && stateBadge(state),
        about: dotted(kindName(batch), modelName(batch), batch.submitted_by, ago(batch.created_at), unbroken(batch.id)),
        tools: own.instead ? retryButton(batch) : own.tools || steering(batch),
      }),
      state.tone !== "busy" && whyNotice(state),
      own.instead && batch.counts.failed > 0 && firstFailure(batch)?.retries > 0 && notice("warn", failedAgain(firstFailure(batch).retries)),
      own.view,
      own.instead || [
        h("div.pair", progressCard(batch, state), downloadCard(batch)),
        batch.counts.failed > 0 && failuresCard(batch),
        resultsCard(batch),
      ],
    ];
  });
}

function progressCard(batch, state) {
  const { counts, usage } = batch;
  const seconds = (new Date(batch.finished_at ?? batch.paused_at ?? Date.now()) - new Date(batch.created_at)) / 1000 - batch.idle_seconds;
  const some = (name) => counts[name] > 0 && number(counts[name]);
  const sizes = { done: doneOf(batch), n: counts.total };
  const words = wordsOf(batch.kind);
  const usual = batch.kind === "summarize" ? t("{done} of {n} tickets", sizes) : t("{done} of {n} jobs", sizes);
  return card(words.progress?.(sizes) ?? usual, !batch.sealed && h("span.muted", t("More are being submitted")),
    progress(batch),
    facts(
      [words.succeeded ?? t("Succeeded"), number(counts.succeeded)],
      [words.failed ?? t("Failed"), some("failed")],
      [t("Skipped"), some("skipped")],
      [t("Cancelled"), some("cancelled")],
      [t("Flagged"), some("flagged")],
      [t("Reused, at no cost"), some("cached")],
      [t("Cost"), usage.cost_usd === null ? t("Unknown") : dollars(usage.cost_usd)],
      [t("Budget"), batch.budget_usd && dollars(batch.budget_usd)],
      [t("Tokens"), number(usage.input_tokens + usage.output_tokens)],
      [t("Time"), duration(seconds)]),
    batch.awaiting_approval > 0 && h("p", h("a", { href: link("approvals") },
      t("One tool call is waiting for approval.|{n} tool calls are waiting for approval.", { n: batch.awaiting_approval }))),
    state.tone === "busy" && whyNotice(state),
    batch.notices.map((text) => h("p.muted", plainly(text))));
}

function retryButton(batch) {
  const n = batch.counts.failed;
  return n > 0 && maySteer(batch) && action(t("Retry one failed job|Retry {n} failed jobs", { n }), () => retry(batch.id));
}

const useFailures = (batch, cursor, limit) => live(`batches/${batch.id}/failures`, { cursor, limit }, `${batch.counts.failed} ${batch.retries}`);
const firstFailure = (batch) => useFailures(batch, 0, 1).data?.failures[0];

function failuresCard(batch) {
  const page = pageOf("failures", batch.counts.failed, FAILURES_A_PAGE);
  const source = useFailures(batch, page.start, FAILURES_A_PAGE);
  const inputCell = ({ result, input }) => {
    const text = result.question ?? input ?? "";
    return h("div.text", shortened(text), shortened(text) !== text && [" ", jobLink(result.job_id, t("Read all"))]);
  };
  return card(t("Failures"), retryButton(batch),
    loaded(source, ({ failures }) => table(failures, [
      [t("Id"), "id", ({ result }) => jobLink(result.job_id, result.id)],
      [t("Input"), "half", inputCell],
      [t("What went wrong"), "half", ({ result, retries }) => [errorLine(result.error), retries > 0 && h("p.warn", failedAgain(retries))]],
    ], ({ result }) => result.job_id)),
    pager(page));
}
