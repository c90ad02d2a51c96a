// Schedules: the list, one schedule with its runs and its troubles, and adding or changing one.

import { action, ask } from "../actions.js";
import { go, link, param } from "../address.js";
import { get, maySteer, maySubmit, post, remove } from "../api.js";
import { SLOWLY, live, use } from "../data.js";
import { h } from "../dom.js";
import { Mistake, budgetField, form } from "../forms.js";
import * as kinds from "../kinds.js";
import { KEEP, explainPause, plainly } from "../messages.js";
import { ago, badge, card, dotted, empty, facts, heading, loaded, loadedPage, notice, table } from "../parts.js";
import { dollars, number, readDollars, t } from "../words.js";
import { kindName } from "../work.js";
import { seriesNames } from "./filters.js";
import {
  bodyOf, channelFields, channelsIn, estimateView, makes, requireConsent, useChannels, useEstimate, useSources, workFields, writeBackFields, zoneOf,
} from "./source_form.js";
import { cronOf, inWords, inZone, timeFields } from "./times.js";

const USUAL_MONTHLY_USD = 100;

export default {
  sections: () => [{ path: "schedules", name: t("Schedules"), place: 210, all: () => (param("add") ? addPage() : schedulesPage()), one: schedulePage }],
  attention: () => useSchedules(SLOWLY).data?.filter((schedule) => schedule.next_run).map((schedule) => {
    const trouble = troubleOf(schedule);
    return trouble && { ...trouble, title: `${t("Schedule {name}", schedule)}: ${trouble.label}`, href: link("schedules", schedule.name) };
  }),
  sentences: () => [
    [/([\d,]+) of ([\d,]+) \w+ jobs failed\./, t("{a} of {b} jobs failed.", KEEP)],
    [/^[bj]-[\w-]+ was cancelled\./, t("Its batch was cancelled.")],
    [/^Its budget of (\S+) for this month is spent\..*/, t("Its budget of {a} for this month is spent. Raise that under “Edit”.", KEEP)],
    [/^Its token, (.*), has been removed or may no longer submit\..*/, t("Its token, {a}, has been removed or may no longer submit. Delete it, and add it again.", KEEP)],
    [/^An erasure has taken its list of inputs\..*/, t("An erasure has taken its list of inputs. Delete it, and add it again.")],
    [/^This would rewrite the series .*/s, t("Its settings differ from those that its series has now. Delete it, and add it again.")],
    [/^.* is no cron expression that comes due .*/s, t("This is no cron expression that comes due. Give minute, hour, day, month and weekday, as in 0 9 * * MON.")],
    [/^The workers have no channel of the name .*/, t("No worker has one of these channels. Untick it.")],
  ],
};

export const useSchedules = (version) => use("schedules", [], async ({ signal }) => {
  const found = [];
  for (let cursor = 0; cursor !== null;) {
    const page = await get("schedules", { cursor }, { signal });
    found.push(...page.schedules);
    cursor = page.next_cursor;
  }
  return found;
}, version);

const pathOf = (name) => `schedules/${encodeURIComponent(name)}`;
const hasEnded = (run) => ["succeeded", "failed"].includes(run.state);
const inputOf = ({ arguments: given }) => [given.tickets, given.suite, given.inputs].map((one) => one?.files?.join(", ") ?? one).find((one) => typeof one === "string");

function whatOf({ command, arguments: given }) {
  if (command === "report") return given.only_changes ? t("Alert on changes") : t("A trend report");
  return kindName({ kind: command === "submit" ? given.kind : command });
}

// {text, batch}: why a run failed or waits, and the batch that has more to say.
function whyOf({ problem, batch_ids: [first] }) {
  const paused = /^([bj]-[\w-]+) is paused\./.exec(problem)?.[1];
  const reason = paused && live(`batches/${paused}`, {}, SLOWLY).data?.pause_reason;
  if (!paused) return { text: plainly(problem), batch: first };
  if (reason?.code !== "budget_reached") return { text: reason ? explainPause(reason).join(". ") : t("Its batch is paused."), batch: paused };
  return { text: t("Its run has reached its budget. It goes on at its next time, or with “Run now”, if its monthly budget has room. “Edit” can raise that."), batch: paused };
}

// {tone, label, text, batch}, or nothing while all is well.
function troubleOf(schedule) {
  const { runs: [run], told, timezone } = schedule;
  const label = run?.problem && { failed: t("Failed"), paused: t("Held up"), starting: t("Trying again") }[run.state];
  if (label) return { tone: run.state === "starting" ? "warn" : "bad", label, ...whyOf(run) };
  if (told.late) return { tone: "warn", label: t("Late"), text: t("Its last run is still going, and holds up the next."), batch: run.batch_ids[0] };
  const isWanted = schedule.next_run || schedule.is_asked;
  if (isWanted && live("overview", {}, SLOWLY).data?.workers.length === 0) {
    return { tone: "bad", label: t("No worker"), text: t("No worker is alive, so it can't run. Tell whoever runs jobmill.") };
  }
  const time = inZone(schedule.last_input_at ?? schedule.created_at, timezone);
  return told.quiet && { tone: "warn", label: t("Gone quiet"), text: t("Nothing new has come since {time}. Check that its source or its file still gets tickets.", { time }) };
}

const unsent = ({ failing_channels: failing }) => failing.length > 0
  && h("a", { href: link("alerts", null, { show: "unsent" }) }, t("Messages to {channel} aren't getting through", { channel: failing.join(", ") }));

function stateBadges(schedule) {
  const [trouble, [run]] = [troubleOf(schedule), schedule.runs];
  const busy = run && !hasEnded(run) ? t("Running") : schedule.is_asked && t("About to run");
  const state = trouble ? badge(trouble.tone, trouble.label) : busy && badge("busy", busy);
  return schedule.next_run ? state || badge("good", t("Active")) : [badge("quiet", t("Paused")), " ", state];
}

function runBadge({ state }) {
  const known = { succeeded: ["good", t("Succeeded")], failed: ["bad", t("Failed")], paused: ["bad", t("Held up")], starting: ["busy", t("Being read")] };
  return badge(...(known[state] ?? ["busy", t("Running")]));
}

function schedulesPage() {
  const series = param("series");
  const add = maySubmit() && h("a.button.primary", { href: link("schedules", null, { add: true, series }) }, t("Add a schedule"));
  const about = series ? [t("Those of the series {series}.", { series }), " ", h("a", { href: link("schedules") }, t("Show all"))]
    : t("Reports, alerts and summaries that the workers make at set times.");
  return [
    heading(t("Schedules"), { about, tools: add }),
    h("section.card", loaded(useSchedules(), (schedules) => {
      const shown = schedules.filter((schedule) => !series || schedule.arguments.series === series);
      return shown.length ? scheduleTable(shown) : empty(t("No schedule yet. Add one to get a report every Monday, or an alert when a problem surges."));
    })),
  ];
}

function scheduleTable(schedules) {
  const lastRun = ({ runs }) => {
    const run = runs.find(hasEnded);
    return run ? [h(`span.${run.state === "failed" ? "bad" : "good"}`, run.state === "failed" ? t("Failed") : t("Succeeded")), " ", ago(run.finished_at)] : "–";
  };
  return table(schedules, [
    [t("Schedule"), "lead.long", (schedule) => [
      h("a.name", { href: link("schedules", schedule.name) }, schedule.name),
      h("small", dotted(whatOf(schedule), inWords(schedule))),
      h("small", troubleOf(schedule)?.text ?? unsent(schedule)),
    ]],
    [t("State"), "state", stateBadges],
    [t("Last run"), "figure", lastRun],
    [t("Next run"), "figure", ({ next_run: next, timezone }) => (next ? inZone(next, timezone) : "–")],
  ]);
}

// A schedule's month turns only when it next runs.
export function spentThisMonth({ month, spent_usd: spent, timezone: timeZone }) {
  return new Date().toLocaleDateString("sv", { timeZone }).startsWith(month) ? spent : 0;
}

function schedulePage(name) {
  return loadedPage(name, live(pathOf(name)), (schedule) => {
    const { arguments: given, timezone } = schedule;
    const trouble = troubleOf(schedule);
    const mayChange = maySteer({ submitted_by: schedule.owner });
    if (param("change") && mayChange) return changePage(schedule);
    const writes = { note: t("Private notes"), tags: t("Tags") };
    const spent = spentThisMonth(schedule);
    // Without a price nothing is counted, and no budget holds.
    const most = schedule.monthly_budget_usd ?? (spent > 0 && USUAL_MONTHLY_USD);
    return [
      heading(name, {
        parent: { href: link("schedules"), text: t("Schedules") },
        state: stateBadges(schedule),
        about: dotted(whatOf(schedule), inWords(schedule)),
        tools: mayChange && steering(schedule),
      }),
      trouble && notice(trouble.tone, trouble.text, " ", trouble.batch && h("a", { href: link("batches", trouble.batch) }, t("Open the batch"))),
      unsent(schedule) && notice("warn", unsent(schedule)),
      h("section.card", facts(
        [t("Next run"), schedule.next_run && inZone(schedule.next_run, timezone)],
        [t("Reads"), inputOf(schedule)],
        [t("Series"), seriesNames()?.includes(given.series) ? h("a", { href: link("reports", given.series) }, given.series) : given.series],
        [t("Writes back"), [given.write_back ?? []].flat().map((what) => writes[what]).join(", ")],
        [t("Sent to"), schedule.command === "report" && (given.notify?.join(", ") || t("Nobody"))],
        [t("Told of trouble"), schedule.notify.join(", ") || t("Nobody")],
        [t("This month"), most && t("{spent} of {budget}", { spent: dollars(spent), budget: dollars(most) })],
        [t("Added by"), schedule.owner])),
      card(t("Runs"), null, schedule.runs.length ? runTable(schedule) : empty(t("It hasn't run yet."))),
    ];
  });
}

function runTable({ runs, timezone }) {
  return table(runs, [
    [t("Started"), "lead.long", (run) => [
      run.batch_ids.length ? h("a.name", { href: link("batches", run.batch_ids[0]) }, inZone(run.started_at, timezone)) : h("span.name", inZone(run.started_at, timezone)),
      h("small", run.problem && whyOf(run).text, " ", run.retry_at && t("The next try is at {time}.", { time: inZone(run.retry_at, timezone) })),
    ]],
    [t("State"), "state", runBadge],
    [t("Newly read"), "figure", (run) => (hasEnded(run) ? number(run.new_inputs) : "–")],
    [t("Cost"), "figure", (run) => dollars(run.cost_usd)],
  ], (run) => run.number);
}

function steering(schedule) {
  const { name, runs: [run], arguments: given } = schedule;
  const path = pathOf(name);
  const runNow = async () => (await post(`${path}/run`), run?.state === "running" ? t("It runs again once this run has ended.") : undefined);
  const confirmRun = () => ask({
    title: t("Run {name} now?", schedule),
    text: t("This changes tickets in {address}, and jobmill can't undo it.", { address: inputOf(schedule) }),
    confirm: t("Run now"), run: runNow,
  });
  const confirmDeletion = () => ask({
    title: t("Delete the schedule {name}?", schedule),
    text: t("It never runs again. Its reports and batches stay, and a run that has begun goes on."),
    confirm: t("Delete"), style: "danger",
    run: async () => (await remove(path), go("schedules")),
  });
  return [
    given.write_back?.length ? h("button.primary", { onclick: confirmRun }, t("Run now…"))
      : action(t("Run now"), runNow, { style: "primary", isOff: schedule.is_asked }),
    schedule.next_run ? action(t("Pause"), () => post(`${path}/pause`)) : action(t("Resume"), () => post(`${path}/resume`)),
    h("a.button", { href: link("schedules", name, { change: true }) }, t("Edit")),
    h("button", { onclick: confirmDeletion }, t("Delete…")),
  ];
}

const monthlyBudget = (value) => budgetField({
  label: t("Monthly budget"), value, placeholder: String(USUAL_MONTHLY_USD), required: Boolean(value),
  hint: t("In US dollars, for all its runs. They stop when it is spent."),
});

function changePage(schedule) {
  const { name, command, arguments: given } = schedule;
  const fields = (values, isFinal) => [
    h("h2", t("When")), timeFields(values, isFinal, schedule),
    command === "report" && [h("h2", t("Send the report to")), channelFields("to", given.notify ?? [])],
    h("h2", t("Who is told of trouble")), channelFields("tell", schedule.notify),
    h("h2", t("Cost")), monthlyBudget(schedule.monthly_budget_usd),
  ];
  // Only a list that differs is sent, since the server refuses a channel that no worker has just now.
  const changed = (now, before) => (String(now.toSorted()) === String(before.toSorted()) ? undefined : now);
  async function run(values) {
    const json = {
      cron: cronOf(values), timezone: zoneOf(values), monthly_budget: values.budget ? readDollars(values.budget) : null,
      notify: changed(channelsIn(values, "tell"), schedule.notify), send_to: changed(channelsIn(values, "to"), given.notify ?? []),
    };
    await post(pathOf(name), { json });
    go("schedules", name);
  }
  return [
    heading(t("Edit {name}", schedule), {
      parent: { href: link("schedules", name), text: name },
      about: t("To change what it makes, add another schedule and delete this one."),
    }),
    h("section.card.sheet", form(`change schedule ${schedule.id}`, { fields, submit: t("Save"), run })),
  ];
}

function addPage() {
  const top = heading(t("Add a schedule"), { parent: { href: link("schedules"), text: t("Schedules") } });
  if (!maySubmit()) return [top, notice("warn", t("Your token doesn't allow this."))];
  return [top, loaded(useSources(), ({ sources }) => {
    const ready = sources.filter(({ access }) => access === "ready");
    return h("section.card.sheet", ready.length ? addForm(ready)
      : empty(t("A schedule reads a help desk, and none can be read just now."), " ", h("a", { href: link("sources") }, t("See the sources"))));
  })];
}

function addForm(sources) {
  const sourceOf = (values) => sources.find(({ address }) => address === values.source) ?? sources[0];
  const [[report, summaries], channels] = [makes(), useChannels()];
  const covering = ({ make }) => make === "report" && { period_of: "yesterday" };
  const told = { report: t("They get each report, and hear if a run fails."), alert: t("They hear when a change begins, doubles or ends, and if a run fails.") };
  const fields = (values, isFinal) => {
    const estimate = isFinal && useEstimate(sourceOf(values), values, covering(values));
    return [
      h("h2", t("What")),
      {
        name: "name", label: t("Name"), required: true, maxlength: 64, placeholder: t("monday-report"),
        check: (name) => !/^[\p{L}\p{N}_][\p{L}\p{N}_. -]*$/u.test(name.normalize()) && t("Use letters, digits, dots and hyphens."),
      },
      { name: "source", label: t("Source"), value: param("source"), options: sources.map(({ address }) => [address, address]) },
      workFields(values, { make: param("make"), series: param("series") }, [report, kinds.report && ["alert", t("An alert, only when something changes")], summaries]),
      h("h2", t("When")),
      timeFields(values, isFinal, { cron: { alert: "0 * * * *", summarize: "0 9 * * *" }[values.make] ?? "0 9 * * MON" }),
      values.make === "report" && h("small", t("Each report covers the period that holds the day before it, so Monday's covers last week.")),
      h("h2", t("Who is told")),
      channelFields("tell", channels?.filter((name) => name === "default") ?? []),
      channels?.length > 0 && h("small", told[values.make] ?? t("They hear if a run fails.")),
      writeBackFields(sourceOf(values), values),
      h("h2", t("What its first run would take")),
      estimate && estimateView(estimate),
      estimate.data?.estimate?.cost_usd !== null && monthlyBudget(),
    ];
  };
  async function run(values) {
    const [source, notify, isReport] = [sourceOf(values), channelsIn(values, "tell"), values.make !== "summarize"];
    requireConsent(source, values);
    if (values.make === "alert" && !notify.length && channels?.length) throw new Mistake(t("Choose who gets the alert."), `tell:${channels[0]}`);
    const json = {
      name: values.name.replaceAll(" ", "-"), command: isReport ? "report" : "summarize", cron: cronOf(values), timezone: zoneOf(values), notify,
      arguments: { ...bodyOf(source, values), ...covering(values), ...(isReport && { notify }) },
      monthly_budget: values.budget ? readDollars(values.budget) : null,
    };
    const isTaken = (error) => error.message.startsWith("Another schedule is named");
    const made = await post("schedules", { json }).catch((error) => Promise.reject(isTaken(error) ? new Mistake(t("Another schedule has this name."), "name") : error));
    go("schedules", made.name);
  }
  return form(`add schedule ${["source", "series", "make"].map(param)}`, { fields, submit: t("Add the schedule"), run });
}
