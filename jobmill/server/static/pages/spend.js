// What the team has spent in a month, against its budget. An operator also sets every team's limits.

import { ask } from "../actions.js";
import { change, link, param } from "../address.js";
import { isAdmin, post, session } from "../api.js";
import { SLOWLY, live } from "../data.js";
import { h } from "../dom.js";
import { budgetField } from "../forms.js";
import { badge, bar, card, facts, folded, heading, loaded, notice, select, table } from "../parts.js";
import { days, dollars, language, number, percent, readDollars, t } from "../words.js";
import { batchTable, nameCell } from "../work.js";
import { columnChart, shifted } from "./columns.js";
import { spentThisMonth, useSchedules } from "./schedules.js";

const WARNING = 0.8;
const MONTHS = 12;
const LATEST_BATCHES = 200;
const MOST_COSTLY = 5;
const ALL = { limit: 1000 };

export default {
  sections: () => [{ path: "spend", name: t("Spend"), place: 240, all: spendPage }],
  attention() {
    const team = live("teams", ALL, SLOWLY).data?.teams.find(isOwn);
    return team && toneOf(team) !== "busy" && [{
      tone: toneOf(team),
      title: t("Your team has spent {spent} of its monthly budget of {budget}", { spent: dollars(team.spent_usd), budget: dollars(team.monthly_budget_usd) }),
      text: t("At the budget, its work pauses."),
      href: link("spend"),
    }];
  },
  sentences: () => [[/^The team \S+ has spent .* of its monthly budget/, ""]],
};

const isOwn = ({ name }) => name === session.caller.team;
const isOperator = () => isAdmin() && (session.caller.name === null || session.caller.team === "default");
const usedOf = ({ spent_usd: spent, monthly_budget_usd: budget }) => (budget === null ? 0 : budget && spent < budget ? spent / budget : 1);
const toneOf = (team) => (usedOf(team) >= 1 ? "bad" : usedOf(team) >= WARNING ? "warn" : "busy");
const sum = (rows, name) => rows.reduce((total, row) => total + (row[name] ?? 0), 0);
const monthName = (month) => new Date(`${month}-01`).toLocaleDateString(language, { year: "numeric", month: "long", timeZone: "UTC" });

function spendPage() {
  const present = new Date().toISOString().slice(0, 7);
  const months = Array.from({ length: MONTHS }, (_, back) => shifted(`${present}-01`, { months: -back }).slice(0, 7));
  const month = /^\d{4}-(0[1-9]|1[0-2])$/.test(param("month")) ? param("month") : present;
  const options = [...new Set([...months, month])].map((one) => [one, monthName(one)]);
  // Only today's limits are kept, so an earlier month is held against none.
  const isPresent = month === present;
  return [
    heading(t("Spend"), {
      about: t("What the model's calls have cost. Months and days are in UTC."),
      tools: select(t("Month"), month, options, (chosen) => change({ month: chosen !== present && chosen })),
    }),
    loaded(live("teams", { ...ALL, month }), ({ teams }) => {
      const team = teams.find(isOwn);
      return [
        isPresent && stopped(),
        totalCard(team, isPresent, teams.length > 1),
        team.usage.length > 0 && [dailyCard(team), h("div.pair.even", modelsCard(team), isPresent && schedulesCard()), batchesCard(month)],
        teams.length > 1 && teamsCard(teams, isPresent),
      ];
    }),
  ];
}

function stopped() {
  const paused = live("overview").data?.batches.filter((batch) => batch.pause_reason?.code === "team_budget_reached") ?? [];
  return paused.length > 0 && card(t("Paused at the budget"), null,
    notice("bad", t("These go on by themselves when the budget is raised, or next month.")), batchTable(paused));
}

function totalCard(team, isPresent, hasOthers) {
  const { spent_usd: spent, usage } = team;
  const budget = isPresent ? team.monthly_budget_usd : null;
  const meter = { role: "progressbar", "aria-label": t("Monthly budget"), "aria-valuenow": Math.round(100 * usedOf(team)) };
  const title = team.name === "default" && !hasOthers ? monthName(team.month) : `${monthName(team.month)} · ${team.name}`;
  return card(title, isPresent && isOperator() && h("button", { onclick: () => askForLimits(team) }, t("Set limits…")),
    h("div.answer", h("p", h("strong", dollars(spent)), " ", budget !== null && t("of a budget of {budget}", { budget: dollars(budget) }))),
    budget !== null && bar([[toneOf(team), usedOf(team)]], meter),
    facts(
      [t("Budget left"), budget !== null && dollars(Math.max(budget - spent, 0))],
      [t("Tokens"), number(sum(usage, "input_tokens") + sum(usage, "output_tokens"))],
      [t("Share of the workers"), isPresent && (hasOthers || team.name !== "default") && number(team.share)]),
    usage.some(({ cost_usd: cost }) => cost === null) && notice("warn", t("The price of some calls is unknown, so the real cost is higher than what shows here.")),
    isPresent && h("small",
      budget === null ? t("The team has no monthly budget, so nothing stops at one.")
        : t("At the budget, every summary, report, question and agent of the team pauses, until it is raised or a new month begins. Reading and searching go on."),
      " ", !isOperator() && t("Only an admin of the default team can set limits.")));
}

function dailyCard({ month, usage }) {
  const [byDay, columns] = [Map.groupBy(usage, ({ day }) => day), []];
  for (let day = `${month}-01`; day.startsWith(month); day = shifted(day, { days: 1 })) {
    columns.push({ label: days(day), amount: sum(byDay.get(day) ?? [], "cost_usd") });
  }
  return sum(usage, "cost_usd") > 0 && card(t("By day"), null, columnChart(columns, dollars),
    folded("days", t("Each day's figure"), table(columns.filter(({ amount }) => amount > 0), [
      [t("Date"), "lead", ({ label }) => label],
      [t("Cost"), "figure", ({ amount }) => dollars(amount)],
    ], ({ label }) => label)));
}

function modelsCard({ usage }) {
  const rows = [...Map.groupBy(usage, ({ model }) => model)].map(([id, own]) => ({
    id, tokens: sum(own, "input_tokens") + sum(own, "output_tokens"), cost: own.some((day) => day.cost_usd === null) ? null : sum(own, "cost_usd"),
  }));
  return card(t("By model"), null, table(rows.toSorted((a, b) => b.cost - a.cost), [
    [t("Model"), "lead", ({ id }) => id || t("Unknown")],
    [t("Tokens"), "figure.muted", ({ tokens }) => number(tokens)],
    [t("Cost"), "figure", ({ cost }) => (cost === null ? t("Unknown") : dollars(cost))],
  ]));
}

function schedulesCard() {
  const rows = useSchedules(SLOWLY).data?.filter(spentThisMonth) ?? [];
  return rows.length > 0 && card(t("By schedule"), null, table(rows.toSorted((a, b) => b.spent_usd - a.spent_usd), [
    [t("Schedule"), "lead", ({ name }) => h("a.name", { href: link("schedules", name) }, name)],
    [t("Cost"), "figure", ({ spent_usd: spent }) => dollars(spent)],
  ]));
}

function batchesCard(month) {
  const latest = live("batches", { limit: LATEST_BATCHES }, SLOWLY).data?.batches ?? [];
  const rows = latest.filter((batch) => batch.created_at.startsWith(month) && batch.usage.cost_usd > 0).toSorted((a, b) => b.usage.cost_usd - a.usage.cost_usd);
  return rows.length > 0 && card(t("Costliest batches"), null,
    table(rows.slice(0, MOST_COSTLY), [
      [t("Batch"), "lead.long", nameCell],
      [t("Started"), "figure.muted.bare", (batch) => days(batch.created_at.slice(0, 10))],
      [t("Cost"), "figure", (batch) => dollars(batch.usage.cost_usd)],
    ]),
    h("small", t("Among the latest {n} batches that are still listed. Questions and other single jobs aren't among them.", { n: LATEST_BATCHES })));
}

function teamsCard(teams, isPresent) {
  const budgetOf = (team) => (team.monthly_budget_usd === null ? t("None") : dollars(team.monthly_budget_usd));
  return card(t("All teams"), null, table(teams, [
    [t("Team"), "lead", (team) => [h("span.name", team.name), " ", isPresent && toneOf(team) !== "busy" && badge(toneOf(team), percent(usedOf(team)))]],
    [t("Spent"), "figure", (team) => dollars(team.spent_usd)],
    ...(isPresent ? [
      [t("Monthly budget"), "figure", budgetOf],
      [t("Share of the workers"), "figure", (team) => number(team.share)],
      [t("Actions"), "actions", (team) => h("button", { onclick: () => askForLimits(team), "aria-label": t("Set the limits of {name}", team) }, t("Set limits…"))],
    ] : []),
  ], (team) => team.name));
}

function askForLimits(team) {
  const isZero = (text) => /^\$?0+(\.0+)?$/.test(text);
  const usual = budgetField({
    label: t("Monthly budget"), value: team.monthly_budget_usd,
    hint: t("In US dollars. Leave it empty for no budget. 0 stops all paid calls."),
  });
  ask({
    title: t("Set the limits of {name}", team),
    fields: [
      { ...usual, check: (text) => !isZero(text) && usual.check(text) },
      {
        name: "share", label: t("Share of the workers"), type: "number", min: 1, max: 100, value: team.share, required: true,
        hint: t("When several teams have work waiting, one with 3 gets three times the calls of one with 1."),
      },
    ],
    confirm: t("Save"),
    async run({ budget, share }) {
      const json = { monthly_budget: !budget ? "none" : isZero(budget) ? 0 : readDollars(budget), share: Number(share) };
      await post(`teams/${team.name}`, { json });
    },
  });
}
