// Evals: the runs, one run's report, and a suite's score over time.

import { change, link, param, params } from "../address.js";
import { get } from "../api.js";
import { live, use } from "../data.js";
import { h, redraw } from "../dom.js";
import { arrivals, list, useList } from "../lists.js";
import { downloadButtons } from "../pages/download.js";
import { ago, card, dotted, empty, heading, loaded, notice, prose, select, table } from "../parts.js";
import { dateAndTime, language, number, t } from "../words.js";
import { nameOf, stateBadge, stateCell, stateOf } from "../work.js";
import { reportView, scoreText, spoken } from "./view.js";

export default {
  sections: () => [{ path: "evals", name: t("Evals"), place: 310, all: evalsPage, one: suitePage }],
  ofBatch: (batch) => batch.kind === "eval" && {
    parent: { href: link("evals"), text: t("Evals") },
    instead: batch.state === "finished" && evalReport(batch),
  },
  endOf({ counts, meets_demands: meets, suite_size: isPartial, average_score: average, threshold }) {
    if (counts.failed || !counts.succeeded) return verdictState("ERROR");
    return isPartial ? { tone: "quiet", label: t("Partial run") } : verdictState(meets ? "PASS" : "FAIL", average < threshold);
  },
  words: () => ({
    name: t("Eval"),
    model: spoken,
    progress: (sizes) => t("{done} of {n} answers", sizes),
    succeeded: t("Scored"),
    failed: t("In error"),
    results: t("Answers so far"),
    // To an eval's reader, a wrong answer has failed too, so neither filter has that name.
    filters: [["under", t("Under threshold")], ["failed", t("In error")]],
    search: (shown, batch) => ({ score_under: shown === "under" && batch.threshold }),
    columnBefore: [t("Question"), "half", (result) => prose(result.question ?? "")],
    columnAfter: [t("Score"), "figure", ({ score }) => score?.toLocaleString(language, { maximumFractionDigits: 4 }) ?? "–"],
    hasNoColumns: true,
  }),
};

// A run can also fail on what its suite demands of a tag.
function verdictState(verdict, isUnder) {
  if (verdict === "ERROR") return { tone: "warn", label: t("No verdict") };
  if (verdict === "PASS") return { tone: "good", label: t("Passed") };
  return { tone: "bad", label: isUnder ? t("Under threshold") : t("Failed on a tag") };
}

const pastState = (run) => verdictState(run.verdict, run.unrounded_score < run.threshold);

// Only a run with a verdict has a score to stand behind.
const score = ({ tone }, ...figures) => (["good", "bad"].includes(tone) ? h(`strong.${tone}`, scoreText(...figures)) : h("span.muted", "–"));

function evalsPage() {
  const runs = useList("batches", "batches", { kind: "eval" }, (id) => `batches/${id}`);
  return [
    heading(t("Evals"), { about: t("Each run asks a suite's questions, and scores the answers."), tools: arrivals(runs) }),
    h("section.card", list(runs, t("No eval has been run yet."), (rows) => table(rows, [
      [t("Suite"), "lead", (run) => [h("a.name", { href: link("batches", run.id) }, nameOf(run)), h("small", spoken(run.variant ?? run.model))]],
      [t("State"), "state", stateCell],
      [t("Score"), "figure", (run) => score(stateOf(run), run.average_score, run.threshold)],
      [t("Threshold"), "figure.muted", (run) => run.threshold],
      [t("Started"), "figure.muted.bare", (run) => ago(run.created_at)],
      [t("Actions"), "actions", (run) => run.name && h("a", { href: link("evals", run.name) }, t("Over time"))],
    ]))),
  ];
}

const runName = (run) => spoken(run.variant ?? run.model) ?? run.batch_id;

// A matrix's runs are neighbours in time, each under a name of its own.
function matrixOf(id, runs) {
  const groups = [[]];
  for (const run of runs.toReversed()) {
    const group = groups.at(-1);
    if (!run.variant || group.some(({ variant }) => !variant || variant === run.variant)) groups.push([run]);
    else group.push(run);
  }
  return groups.map((group) => group.map((run) => run.batch_id)).find((ids) => ids.includes(id)) ?? [];
}

const sideBySide = ([first, ...beside]) => link("batches", first, { beside });

// A history is costly to read, so it is read again only when a run ends.
const latestEnd = () => live("batches", { kind: "eval", limit: 5 }).data?.batches.map((run) => run.finished_at).join() ?? "";

function evalReport(batch) {
  const history = live("evals/history", { suite: batch.name }, latestEnd()).data?.runs ?? [];
  const earlier = live("evals/history", { baselines_for: batch.id }, "once").data?.runs;
  const beside = params("beside");
  const chosen = param("baseline") || batch.baseline || (beside.length ? "none" : "last");
  const path = `batches/${batch.id}/report`;
  const report = use("report", [batch.id, beside, chosen], ({ signal }) => {
    const read = (baseline) => get(path, { baseline, beside }, { signal, patient: true }).then((found) => ({ found, query: { baseline, beside } }));
    // A baseline that won't do is no reason to hide the run.
    return read(chosen).catch((error) => (chosen === "none" || (error.isOutage && chosen !== "last") ? Promise.reject(error) : read("none")));
  }, batch.finished_at);
  const matrix = matrixOf(batch.id, history);
  const baselines = new Map([
    ["last", t("The last accepted run like it")], ["none", t("No baseline")],
    ...(earlier ?? []).map((run) => [run.batch_id, `${dateAndTime(run.started_at)} · ${runName(run)} · ${scoreText(run.unrounded_score, run.threshold)}`]),
  ]);
  if (!baselines.has(chosen)) baselines.set(chosen, chosen);
  const files = [["HTML", ".html"], ["JUnit", ".xml"], ["JSON", ""]].map(([label, suffix]) =>
    [label, path + suffix, `${nameOf(batch)}-${batch.id}${suffix || ".json"}`, { query: report.data?.query }]);
  return [
    h("div.toolbar",
      h("div.tools",
        h("label.inline", t("Baseline"), select(t("Baseline"), chosen, [...baselines], (baseline) => change({ baseline }))),
        batch.name && h("a", { href: link("evals", batch.name) }, t("Over time")),
        matrix.length > 1 && !beside.length && h("a", { href: sideBySide(matrix) }, t("See all {n} runs of its matrix", { n: matrix.length }))),
      downloadButtons(batch.id, files, !report.isCurrent)),
    report.data && report.data.query.baseline !== chosen
      && notice("warn", t("Nothing was compared: that baseline has no scored case in common with this run, or can't be read.")),
    loaded(report, ({ found }) => {
      views.get(found)?.();
      return h("div.eval", { key: report.heardAt, mount: (element) => mountReport(element, found) });
    }),
  ];
}

const views = new WeakMap();

// The view is the HTML report's own. A shadow root keeps its styles and this page's apart.
function mountReport(element, report) {
  const view = Object.assign(document.createElement("div"), { hidden: true });
  views.set(report, reportView(view, report, { param, change }));
  const onload = () => ((view.hidden = false), redraw());
  const styles = Object.assign(document.createElement("link"), { rel: "stylesheet", href: "static/eval/report.css", onload });
  element.attachShadow({ mode: "open" }).append(styles, view);
}

function suitePage(suite) {
  const picked = params("pick");
  const pick = (id) => change({ pick: picked.includes(id) ? picked.filter((other) => other !== id) : [...picked, id] }, { replace: true });
  return [
    heading(suite, { parent: { href: link("evals"), text: t("Evals") } }),
    loaded(live("evals/history", { suite }, latestEnd()), ({ runs }) => (runs.length ? [
      card(t("Score over time"), h("span.muted", t("Lines show 95% intervals, and dashes the threshold.")), chart(runs.toReversed())),
      card(t("Runs"),
        picked.length > 1
          ? h("a.button.primary", { href: sideBySide(runs.map((run) => run.batch_id).filter((id) => picked.includes(id)).toReversed()) },
            t("Compare {n} runs", { n: picked.length }))
          : h("span.muted", t("Tick runs to compare them side by side.")),
        table(runs, [
          [t("Compare"), "pick", (run) => h("input", {
            type: "checkbox", checked: picked.includes(run.batch_id), onchange: () => pick(run.batch_id),
            "aria-label": `${runName(run)}, ${dateAndTime(run.started_at)}`,
          })],
          [t("Run"), "lead", (run) => [h("a.name", { href: link("batches", run.batch_id) }, runName(run)), h("small", dotted(dateAndTime(run.started_at), run.scorers.join(", ")))]],
          [t("State"), "state", (run) => stateBadge(pastState(run))],
          [t("Score"), "figure", (run) => score(pastState(run), run.unrounded_score, run.threshold)],
          [t("Threshold"), "figure.muted", (run) => run.threshold],
        ], (run) => run.batch_id)),
    ] : empty(t("This suite has no finished run.")))),
  ];
}

// A line joins only scores that mean the same.
const isAlike = (one, other) => runName(one) === runName(other) && String(one.scorers) === String(other.scorers);

function chart(all) {
  const runs = all.filter((run) => run.verdict !== "ERROR");
  if (!runs.length) return empty(t("No verdict"));
  const x = (place) => `${(100 * (place + 0.5)) / runs.length}%`;
  const y = (points) => `${100 - points}%`;
  const across = (style, points, from = "0", to = "100%") => h(`line.${style}`, { x1: from, x2: to, y1: y(points), y2: y(points) });
  return h("div.chart",
    h("div.scale", [100, 50, 0].map((points) => h("span", points))),
    h("svg", { role: "img", "aria-label": `${t("Score over time")}: ${runs.map((run) => number(run.average_score)).join(", ")}` },
      [0, 50, 100].map((points) => across("grid", points)),
      runs.map((run, place) => {
        const before = runs.findLastIndex((other, earlier) => earlier < place && isAlike(other, run));
        return [
          across("threshold", run.threshold, x(place - 0.5), x(place + 0.5)),
          before >= 0 && h("line.line.busy", { x1: x(before), y1: y(runs[before].average_score), x2: x(place), y2: y(run.average_score) }),
          run.interval && h("line.interval", { x1: x(place), x2: x(place), y1: y(run.interval.low), y2: y(run.interval.high) }),
        ];
      }),
      runs.map((run, place) => h(`circle.${pastState(run).tone}`, { cx: x(place), cy: y(run.average_score), r: 5 }))),
    h("div.times", h("span", ago(runs[0].started_at)), h("span", ago(runs.at(-1).started_at))));
}
