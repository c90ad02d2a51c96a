// The view of a report's JSON, of one run or of a matrix. It knows nothing of the page round it.

import { h, show } from "../dom.js";
import { dollars, language, number, t } from "../words.js";

const PAGE = 100;
const CHANGES = ["broke", "worse", "fixed", "better"];
const groupNames = () => ({
  all: t("All"), differ: t("Runs differ"), failing: t("Failures"), error: t("Errors"), unrun: t("Not run"), flaky: t("Flaky"), flagged: t("Flagged"),
  broke: t("Broke"), worse: t("Much worse"), fixed: t("Fixed"), better: t("Much better"),
});
const reasons = () => ({
  wrong: t("wrong"), empty: t("empty"), cut_off: t("cut off"), refused: t("refused"), out_of_steps: t("out of steps"),
  partial: t("partly right"), wrapped: t("right, but wrapped in other words"), no_match: t("the pattern found no answer"),
  unsupported: t("not supported by the ticket"), malformed: t("not in the required form"), tool_use: t("wrong use of tools"),
});

const folded = (text) => text.normalize("NFKC").toLowerCase();

const CHOICES = ["run", "show", "tag", "search", "rows", "open"];
const FROM_THE_TOP = { rows: null, open: null };

// All that the reader has chosen is in the page's address: `address` is {param, change}, as the
// dashboard's. Returns the function to call whenever that address or the language may have changed.
export function reportView(element, report, address) {
  const matrix = report.runs ? report : null;
  const names = new Map(matrix?.runs.map((run, index) => [run, matrix.names[index]]));
  let run, cases, matches, chosen, drawnFor, matchedFor;

  const change = (changes, how) => (address.change(changes, how), draw());
  const choose = (changes, how) => change({ ...FROM_THE_TOP, ...changes }, how);
  const rowsDrawn = () => Math.max(Number(chosen.rows) || 0, PAGE);
  const drawMore = () => rowsDrawn() < matches.length && change({ rows: rowsDrawn() + PAGE }, { replace: true });

  function toggle(key, isOpen) {
    const others = opened(chosen).filter((other) => other !== key);
    change({ open: (isOpen ? [...others, key] : others).join(".") }, { replace: true });
  }

  function showTag(tag) {
    choose({ tag, show: null, search: null });
    element.querySelector(tag ? ".chip" : "[name=show]").focus({ preventScroll: true });
    element.querySelector(".cases").scrollIntoView();
  }

  function draw() {
    chosen = Object.fromEntries(CHOICES.map((name) => [name, address.param(name)]));
    if (drawnFor === (drawnFor = JSON.stringify([chosen, language]))) return;
    const wanted = matrix ? matrix.runs[Number(chosen.run)] ?? matrix.runs[0] : report;
    if (wanted !== run) [run, cases] = [wanted, casesOf(wanted, matrix)];
    if (matchedFor !== (matchedFor = JSON.stringify({ ...chosen, ...FROM_THE_TOP }))) matches = matching(cases, chosen);
    show(element,
      matrix && [runsCard(matrix, run, choose), h("h2.chosen", spoken(names.get(run)))],
      howItWasMade(run),
      verdictCard(run),
      fieldsCard(run.by_field),
      h("div.pair",
        comparisonCard(run),
        scoresCard({ style: "scorers", title: t("By scorer"), column: t("Scorer") }, run.by_scorer, run.threshold),
        scoresCard({ style: "tags", title: t("By tag"), column: t("Tag") }, run.by_tag, run.threshold, showTag)),
      casesCard(cases, matches, chosen, { drawn: rowsDrawn(), choose, showTag, drawMore, toggle }),
      h("footer.muted", t("jobmill batch {id}", { id: run.batch_id })));
  }

  draw();
  return draw;
}

const opened = ({ open }) => (open ? open.split(".").map(Number) : []);
const startOf = (run) => `${new Date(run.started_at ?? run.checked_at).toISOString().slice(0, 19).replace("T", " ")} UTC`;

// To one decimal, or as many as keep it on its side of the threshold.
export function scoreText(score, threshold) {
  const keepsItsSide = (digits) => Number(score.toFixed(digits)) < threshold === score < threshold;
  return score.toLocaleString(language, { maximumFractionDigits: [1, 2, 3, 4, 5, 6].find(keepsItsSide) ?? 9 });
}

// Only a run with a verdict has a score to stand behind.
const scoreOf = (run) => (run.verdict === "ERROR" ? "–" : scoreText(run.unrounded_score, run.threshold));

// A run is named for what answered it, which may be a column of its suite.
export const spoken = (name) => name?.replace(/^column (.*?)(?=(?: #\d+)?$)/s, (_, column) => t("ready answers ({column})", { column }));

function howItWasMade(run) {
  const target = run.options.agent ?? run.options.target;
  const facts = [
    spoken(run.model), target !== run.model && target !== "answers" && t("target {target}", { target }), scoredBy(run),
    run.repeat > 1 && t("each case {count} times", { count: run.repeat }), startOf(run),
  ];
  return h("p.muted", facts.filter(Boolean).join(" · "), " ",
    run.model_graded && badge("flaky", t("model-graded")), run.rescores && badge("", t("rescored")));
}

const scoredBy = (run) => t("scored by {scorers}", { scorers: run.scorers.join(", ") });
const unpaired = (why) => ({ new: t("only in this run"), gone: t("only in the baseline"), error: t("in error") })[why];
const MOST_LISTED = 500;

function runsCard(matrix, current, choose) {
  const differ = (of) => new Set(matrix.runs.map(of)).size > 1;
  const rows = matrix.runs.map((run, index) => {
    const [test, interval] = [run.against_first, run.verdict !== "ERROR" && run.interval];
    return h("tr", { "aria-current": run === current },
      h("td.name", h("button.link", { onclick: () => choose({ run: index }) }, spoken(matrix.names[index])),
        !run.variant && h("div.muted", startOf(run)), differ(scoredBy) && h("div.muted", scoredBy(run))),
      h("td", badge(TONES[run.verdict], verdictName(run.verdict))),
      h("td.figure", { "data-label": t("Score") }, scoreOf(run)),
      h("td.figure", { "data-label": t("Threshold") }, run.threshold),
      h("td.wide", { title: range(interval) }, gauge(run.unrounded_score, interval, run.threshold)),
      h("td.figure", { "data-label": t("Interval") }, range(interval)),
      h("td.figure", { "data-label": t("Cost") }, costOf(run.usage)),
      h("td.figure", { "data-label": t("Median, p95") }, seconds(run.latency)),
      h("td", test && [
        `${test.difference > 0 ? "+" : ""}${number(test.difference)} `, finding(test),
        h("span.muted", { title: testName(test.test) }, ` p = ${test.p_value.toPrecision(2)} `),
        test.scored_differently && badge("flaky", t("scored differently")),
      ]));
  });
  const sizes = { passed: matrix.runs.filter((run) => run.pass).length, runs: matrix.runs.length };
  return h("section.card.runs",
    h("h2", badge(TONES[matrix.verdict], verdictName(matrix.verdict)), " ", t("{passed} of {runs} runs passed.", sizes)),
    table([t("Run"), "", [t("Score")], [t("Threshold")], "", [t("95% interval")], [t("Cost")], [t("Median, p95")], t("Against the first")], rows));
}

function verdictCard(run) {
  const { counts, usage, supported_lines: lines } = run;
  const interval = run.verdict !== "ERROR" && run.interval;
  const outOf = (part, whole) => t("{part} of {whole}", { part, whole: number(whole) });
  const facts = [
    [t("Cases passed"), outOf(number(counts.passed), counts.cases)],
    [t("Cases failed"), number(counts.failed)],
    [t("In error"), counts.errors > counts.not_run && number(counts.errors - counts.not_run)],
    [t("Not run"), counts.not_run > 0 && number(counts.not_run)],
    [t("Lines supported"), lines && outOf(`${number(lines.share)}% (${range(lines.interval)})`, lines.lines)],
    [t("Tokens"), tokens(usage)],
    [t("Cost"), costOf(usage)],
    [t("Latency median, p95"), run.latency && seconds(run.latency)],
  ];
  const figures = Object.entries(run.metrics).map(([name, value]) => [name, number(value)]);
  const failsTheGate = run.pass && run.causes.length > 0;
  const verdict = failsTheGate ? "FAIL" : run.verdict;
  return h("section.card.verdict",
    h(`div.score.${TONES[verdict]}`, run.verdict !== "ERROR" && h("strong", scoreOf(run)), badge("", verdictName(verdict))),
    h("div", demands(run).map((line) => h("p", h("strong", line))), h("p", failsTheGate && [t("It fails on the comparison."), " "], headline(run)), interval && [
      gauge(run.unrounded_score, interval, run.threshold),
      h("p.muted", t("95% confidence interval {range} ({method}). The line marks the threshold.", { range: range(interval), method: testName(interval.method) })),
    ]),
    h("dl.facts", [...facts, ...figures].map(([name, value]) =>
      value && h("div", h("dt", name), h("dd", value)))));
}

function demands({ partial, counts, suite_size: size, shortfalls = [], comparison }) {
  return [
    partial && t("A partial run, of {count} of {size} cases.", { count: number(counts.cases), size: number(size) }),
    ...shortfalls.filter(({ tag }) => tag).map(({ tag, threshold, failed }) => (threshold == null
      ? t("Every case tagged {tag} must pass, and {count} didn't.", { tag, count: number(failed.length) })
      : t("The cases tagged {tag} are under their threshold of {threshold}.", { tag, threshold: String(threshold) }))),
    comparison?.repeatable && comparison.broke.length > 0 && t("The target's answers are repeatable, so a case that broke is no noise."),
  ].filter(Boolean);
}

function headline({ average_score: average, counts, verdict, threshold, under_threshold: isUnder }) {
  const values = { threshold: String(threshold), cases: counts.cases, errors: counts.errors - counts.not_run, unrun: counts.not_run, average };
  if (verdict !== "ERROR") {
    return isUnder ? t("The average score is under the threshold of {threshold}.", values) : t("The average score meets the threshold of {threshold}.", values);
  }
  return [
    values.errors > 0 && t("{errors} of {cases} cases ended in error.", values),
    values.unrun > 0 && t("The run was stopped before {unrun} of its {cases} cases.", values),
    !counts.errors && t("The run was stopped before its end."),
    average != null && t("The answers that were scored average {average}, which may not stand for the suite.", values),
  ].filter(Boolean).join(" ");
}

function comparisonCard({ comparison, found_no_baseline: foundNone }) {
  if (!comparison) return foundNone && h("section.card.comparison", h("h2", t("Against the baseline")),
    h("p", t("Nothing was compared: no earlier run that was scored in this way has passed.")));
  const { broke, fixed, worse = [], not_compared: leftOut = [], reworded } = comparison;
  return h("section.card.comparison",
    h("h2", t("Against the baseline")),
    h("p.shift", `${number(comparison.before)} → ${number(comparison.after)} `, finding(comparison), " ",
      comparison.too_few_compared && badge("failed", t("too few cases compared"))),
    comparison.scored_differently && h("p", h("strong", t("The two were scored differently, so a case's answer may not have changed."))),
    h("p",
      t("{broke} broke and {fixed} fixed, of {cases} paired cases.", { broke: broke.length, fixed: fixed.length, cases: number(comparison.cases) }), " ",
      worse.length > 0 && [t("{count} got much worse.", { count: worse.length }), " "],
      reworded > 0 && [t("{count} were reworded.", { count: reworded }), " "],
      `p = ${comparison.p_value.toPrecision(2)}, ${testName(comparison.test)}.`),
    h("p.muted", t("Baseline: {model}, batch {id}.", {
      model: spoken(comparison.baseline_model) ?? t("no model"), id: comparison.baseline_batch_id ?? t("unknown"),
    })),
    leftOut.length > 0 && h("details", h("summary", t("{count} not compared", { count: number(leftOut.length) })),
      h("div.scroll", { tabindex: 0 }, table([t("Case"), t("Question"), t("Why")], leftOut.slice(0, MOST_LISTED).map((one) =>
        h("tr", h("td", one.id), h("td", one.question.slice(0, 140)), h("td", unpaired(one.why))))))));
}

function fieldsCard(fields) {
  const shown = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const rows = Object.entries(fields ?? {}).map(([name, one]) => h("tr",
    h("td", name),
    [one.answers, one.accuracy, one.macro_f1].map((figure) => h("td.figure", number(figure))),
    h("td", one.confusions.map(({ gold, pred, count }) =>
      h("div", `${shown(gold)} → ${shown(pred)} `, h("span.muted", `(${number(count)})`))))));
  return rows.length > 0 && h("section.card.fields",
    h("h2", t("By field")),
    h("div.scroll", { tabindex: 0 }, table([t("Field"), [t("Answers")], [t("Accuracy")], [t("Macro F1")], t("Confusions (label → answer)")], rows)));
}

// The worst first. With `choose`, each name leads to its cases.
function scoresCard({ style, title, column }, groups, threshold, choose) {
  const worstFirst = Object.entries(groups ?? {}).sort(([, a], [, b]) => a.average_score - b.average_score);
  return worstFirst.length > 0 && h(`section.card.${style}`,
    h("h2", title),
    h("div.scroll", { tabindex: 0 }, table([column, [t("Cases")], [t("Score")], t("95% interval")], worstFirst.slice(0, MOST_LISTED).map(([name, one]) =>
      h("tr",
        h("td", choose ? h("button.link", { onclick: () => choose(name) }, name) : name),
        h("td.figure", number(one.cases)),
        h("td.figure", scoreText(one.average_score, threshold)),
        h("td.wide", { title: range(one.interval) }, gauge(one.average_score, one.interval, threshold)))))));
}

function casesCard(cases, matches, filters, { drawn, choose, showTag, drawMore, toggle }) {
  const sizes = Object.keys(groupNames()).map((group) => [group, cases.filter((one) => one.groups.has(group)).length]);
  const radios = sizes.filter(([, size]) => size).map(([group, size]) => h("label", { key: group },
    h("input", { type: "radio", name: "show", checked: group === shownGroup(cases, filters), onchange: () => choose({ show: group }) }),
    `${groupNames()[group]} `, h("span", number(size))));
  const search = h("input", {
    type: "search", placeholder: t("Search cases and tags"), "aria-label": t("Search cases and tags"),
    value: filters.search, oninput: ({ target }) => choose({ search: target.value }, { typing: true }),
  });
  const tag = filters.tag && h("button.chip", { onclick: () => showTag(null), title: t("Show all tags") }, `${t("Tag")}: ${filters.tag} ✕`);
  const headings = [t("Case"), t("Question"), t("Gold"), t("Answer"), t("Score"), t("Why")];
  const open = opened(filters);
  function mount(button) {
    button.textContent = t("Show more");
    new IntersectionObserver((seen) => seen.at(-1).isIntersecting && drawMore(), { rootMargin: "600px" }).observe(button);
  }
  return h("section.card.cases", h("div.filters", radios, tag, search),
    h("p.muted.count", { role: "status" },
      matches.length ? t("{found} of {cases} cases", { found: matches.length, cases: cases.length }) : t("No case matches.")),
    h("div.line.head", headings.map((text) => h(text === t("Score") ? "span.figure" : "span", text))),
    h("div.list", { key: `${filters.run} ${language}` }, matches.slice(0, drawn).map((one) => caseLine(one, open.includes(one.key), toggle))),
    h("button.link.more", { key: language, onclick: drawMore, hidden: drawn >= matches.length, mount }));
}

const shownGroup = (cases, filters) => (cases.some((one) => one.groups.has(filters.show)) ? filters.show : "all");

function matching(cases, filters) {
  const [group, words] = [shownGroup(cases, filters), folded(filters.search).split(/\s+/).filter(Boolean)];
  return cases.filter((one) => one.groups.has(group)
    && (!filters.tag || one.row.tags.includes(filters.tag))
    && words.every((word) => (one.text ??= searchedText(one.row)).includes(word)));
}

function casesOf(run, matrix) {
  const cases = run.rows.map((row, key) => {
    const groups = wasRun(row) ? [row.status, row.status !== "passed" && "failing", row.flaky && "flaky", row.flags.length && "flagged"] : ["unrun"];
    return { key, row, threshold: run.threshold, groups: new Set(["all", ...groups]), others: [] };
  });
  for (const word of CHANGES) {
    for (const change of run.comparison?.[word] ?? []) {
      Object.assign(cases[change.row], { word, change }).groups.add(word);
    }
  }
  for (const { rows } of matrix?.differences ?? []) {
    const one = cases[rows[matrix.runs.indexOf(run)]];
    one?.groups.add("differ");
    one?.others.push(...matrix.runs.map((other, index) => [matrix.names[index], other.rows[rows[index]], other.threshold]));
  }
  return cases;
}

const wasRun = ({ error }) => error?.code !== "not_run";
const outcomesOf = (row) => (row.repeats.length ? row.repeats : [row]);

// Words only: no score, time or token figure.
function searchedText(row) {
  const said = outcomesOf(row).flatMap((outcome) => [
    outcome.pred, why(outcome), ...outcome.steps.flatMap(Object.values), ...(outcome.calls ?? []).map(callText),
  ]);
  const asked = [row.question, ...(row.turns ?? []), ...row.messages.map((message) => message.content), ...row.choices];
  return folded([row.id, ...asked, row.gold, ...row.golds, ...said, ...row.tags, ...row.flags].join("\n"));
}

function why({ error, reason, explanation }) {
  if (!wasRun({ error })) return "";
  if (error) return `${t("error")} (${error.code.replaceAll("_", " ")}): ${error.message}`;
  return [reasons()[reason] ?? reason?.replaceAll("_", " "), explanation].filter(Boolean).join(": ");
}

const callText = (call) => `${call.tool}(${JSON.stringify(call.arguments)})`;

function scoreBadge(row, threshold) {
  if (!row || !wasRun(row)) return badge("", row ? t("not run") : "–");
  return badge(row.status, row.error ? t("error") : scoreText(row.score, threshold));
}

// A closed line is drawn once, as there may be thousands. The address says which are open.
function caseLine(one, isOpen, toggle) {
  const onclick = (event) => event.target.closest("summary") && (event.preventDefault(), toggle(one.key, !isOpen));
  return h("details", { key: one.key, open: isOpen, onclick },
    h("summary.line", { mount: (line) => show(line, caseSummary(one)) }), isOpen && caseDetails(one));
}

function caseSummary({ row, threshold, word, change, others }) {
  return [
    h("span.muted.id", row.id),
    h("span.question", clipped(row.question, 140)),
    h("span", row.gold && { "data-label": t("Gold") }, clipped(row.gold, 80)),
    h("span", { "data-label": t("Answer") }, clipped(row.pred, 100)),
    h("span.figure", scoreBadge(row, threshold)),
    h("span.muted",
      others.length > 0 && h("div", others.map(([name, ...other]) => h("span", { title: spoken(name) }, scoreBadge(...other)))),
      word && badge(word, t("{change}, was {score}", { change: groupNames()[word].toLowerCase(), score: number(change.before) })),
      row.flaky && badge("flaky", t("flaky")), row.flags.length > 0 && badge("flaky", t("flagged")), clipped(why(row), 90)),
  ];
}

function caseDetails({ row, change, others }) {
  const field = (name, ...value) => value.flat().some(Boolean) && [h("dt", name), h("dd", value)];
  const aside = (text) => text && h("div.muted", text);
  return h("dl",
    (row.turns ?? []).map((turn, index) => field(t("Turn {n}", { n: index + 1 }), turn)),
    row.messages.length ? row.messages.map(({ role, content }) => field(role, content)) : field(t("Question"), row.question),
    field(t("Choices"), row.choices.map((choice, index) => `${String.fromCharCode(65 + index)}. ${choice}`).join("\n")),
    field(t("Gold"), row.gold), row.golds.slice(1).map((gold) => field(t("or"), gold)),
    outcomesOf(row).map((outcome, index) => [
      field(row.repeats.length ? t("Answer {n}", { n: index + 1 }) : t("Answer"), outcome.pred),
      outcome.steps.map((step, place) => field(t("Step {n}", { n: place + 1 }), h("code", step.code), aside(step.output), aside(step.error))),
      (outcome.calls ?? []).map((call) => field(t("Tool call"), h("code", callText(call)), aside(call.error))),
      (outcome.lines ?? []).map(({ line, supported, reason }) =>
        field(t("Line"), supported ? badge("passed", t("supported")) : badge("failed", t("unsupported")), ` ${line}`, aside(reason))),
      field(t("Fields"), outcome.fields && JSON.stringify(outcome.fields)),
      field(t("Extracted"), outcome.extracted),
      field(outcome.error ? t("Why") : t("Scored {score}", { score: number(outcome.score) }), why(outcome)),
    ]),
    field(t("Scores"), Object.entries(row.scores ?? {}).map(([name, score]) => `${name} ${number(score)}`).join(", ")),
    change && field(t("Baseline"), change.pred_before, aside(t("Scored {score}", { score: number(change.before) })),
      aside(change.question_before && t("Asked as: {question}", { question: change.question_before }))),
    others.map(([name, other, threshold]) => field(spoken(name), scoreBadge(other, threshold), " ", other?.pred)),
    field(t("Flags"), row.flags.join("\n")), field(t("Tags"), row.tags.join(", ")),
    field(t("Tokens"), tokens(row)));
}

const costOf = ({ cost_usd: cost }) => (cost == null ? t("unknown") : dollars(cost));
const seconds = (latency) => (latency ? `${latency.median.toFixed(2)} s, ${latency.p95.toFixed(2)} s` : "–");
const range = (interval) => (interval ? t("{low} to {high}", { low: number(interval.low), high: number(interval.high) }) : "–");
const badge = (tone, text = tone) => h(`b.badge.${tone}`, text);
const verdictName = (verdict) => ({ PASS: t("PASS"), FAIL: t("FAIL"), ERROR: t("NO VERDICT") })[verdict];
const testName = (name) => name.replace(/exact McNemar test|sign test|paired t-test|one case says nothing|clustered by case/g, (part) => ({
  "exact McNemar test": t("exact McNemar test"), "sign test": t("sign test"), "paired t-test": t("paired t-test"),
  "one case says nothing": t("one case says nothing"), "clustered by case": t("clustered by case"),
})[part]);
const tokens = (usage) => t("{read} in, {written} out", { read: number(usage.input_tokens), written: number(usage.output_tokens) });
const TONES = { PASS: "passed", FAIL: "failed", ERROR: "error" };

function clipped(text, length) {
  const characters = [...text.slice(0, length * 8).replace(/\s+/g, " ").trim()];
  return characters.length > length ? `${characters.slice(0, length - 1).join("")}…` : characters.join("");
}

function gauge(score, interval, threshold) {
  return interval && h("div.gauge", { role: "img", "aria-label": `${number(score)} (${range(interval)})` },
    h("i.range", { style: { left: `${interval.low}%`, width: `${interval.high - interval.low}%` } }),
    h("i.bar", { style: { left: `${threshold}%` } }),
    h(`i.dot.${score >= threshold ? "passed" : "failed"}`, { style: { left: `${score}%` } }));
}

// A heading in a list of its own is a figure's.
function table(headings, rows) {
  const cells = headings.map((text) => h(Array.isArray(text) ? "th.figure" : text ? "th" : "td", text));
  return h("table", h("thead", h("tr", cells)), h("tbody", rows));
}

function finding({ significant, difference }) {
  if (!significant) return badge("", t("no significant change"));
  return difference < 0 ? badge("failed", t("significant drop")) : badge("passed", t("significant gain"));
}
