// The help desks that the workers can read, how each one's reading stands, and reading one now.

import { go, here, link, param } from "../address.js";
import { maySubmit, postOnce, session } from "../api.js";
import { SLOWLY, live } from "../data.js";
import { h } from "../dom.js";
import { budgetField, form } from "../forms.js";
import { KEEP, explainRefusal, plainly } from "../messages.js";
import { ago, badge, card, dotted, empty, folded, heading, loaded, notice, table } from "../parts.js";
import { number, readDollars, t } from "../words.js";
import {
  bodyOf, channelFields, channelsIn, estimateView, makes, requireConsent, useChannels, useEstimate, useSources, whenRead, workFields,
  writeBackFields,
} from "./source_form.js";

const SERVICES = { zendesk: "Zendesk", intercom: "Intercom", jira: "Jira", imaps: "IMAP" };

export default {
  sections: () => [{ path: "sources", name: t("Sources"), place: 230, all: sourcesPage, one: runPage }],
  attention: () => live("sources", {}, SLOWLY).data?.sources.map(({ address, feeds }) => {
    const [held] = feeds.flatMap((feed) => feed.held_for).filter((reason) => !/notes within a day/.test(reason));
    return held && { tone: "warn", title: t("Write-back to {address} is held up", { address }), text: plainly(held), href: link("sources") };
  }),
  sentences: () => [
    [/(\S+) refuses .* the workers' settings, and restart the workers\./, t("{a} refuses the workers' credentials, which may have expired. Ask whoever runs jobmill to renew them.", KEEP)],
    [/(\S+) answered (4\d\d) to [A-Z]+ \S+\. Check the account's rights\./, t("{a} refused a request (HTTP {b}). Check the account's rights.", KEEP)],
    [/(\S+) (?:answered|didn't answer) .*? to [A-Z]+ \/\S+\.(?: Redirects aren't followed\.)?/, t("{a} isn't answering as it should.", KEEP)],
    [/Reading mail from (\S+) stopped with \w+\./, t("{a} isn't answering as it should.", KEEP)],
    [/(\S+) is no Service Management project, .*/, t("{a} is no Service Management project, so its notes can't be private. Turn notes off.", KEEP)],
    [/^The ticket has had (\d+) notes within a day\./, t("A ticket gets at most {a} notes a day, so its latest one waits.", KEEP)],
    [/^No worker is alive, and only workers read a source\..*/, accessProblems().no_worker],
    [/^This source isn't in the workers' JOBMILL_SOURCES.*/, accessProblems().not_listed],
    [/^To read \S+, set .*/, accessProblems().no_credentials],
  ],
};

const accessProblems = () => ({
  no_worker: t("No worker is alive, and only workers read a help desk. Tell whoever runs jobmill."),
  no_credentials: t("The workers have no credentials for this service. Ask whoever runs jobmill to set them."),
  not_listed: t("This address isn't in the workers' JOBMILL_SOURCES, so it can't be used from here. Ask whoever runs jobmill to add it."),
});

const serviceOf = (address) => SERVICES[address.split(":")[0]];

function sourcesPage() {
  return [
    heading(t("Sources"), { about: t("Help desks and mailboxes that the workers read. Their credentials never pass through this page.") }),
    loaded(useSources(), ({ sources, services }) => (sources.length
      ? [sources.map(sourceCard), h("div.card", folded("connect", t("Connect another help desk"), howToConnect(services)))]
      : card(t("No help desk is connected yet"), null, howToConnect(services)))),
  ];
}

function howToConnect(services) {
  const start = session.caller.team === "default" ? "" : `${session.caller.team}/`;
  const names = ({ credentials }) => credentials.split(", or ").map((way, place) =>
    h("div", place > 0 && h("span.muted", t("or"), " "), h("code", way.replace(" and ", ", "))));
  return [
    h("p", t("Whoever runs jobmill sets two things where the workers start, and then restarts them: the service's credentials, and its address in JOBMILL_SOURCES.")),
    table(services, [
      [t("Service"), "id", ({ form: address, is_set_up: isSetUp }) => [serviceOf(address), " ", isSetUp && badge("good", t("Has credentials"))]],
      [t("Credentials"), "whole", names],
      [t("Address"), "half", ({ form: address }) => h("code", "JOBMILL_SOURCES=", h("wbr"), start, address)],
    ], (service) => service.form),
  ];
}

function stateOf({ access, feeds: [latest] }) {
  if (access !== "ready") return ["warn", access === "no_worker" ? t("No worker") : t("Not set up")];
  if (latest?.is_reading) return ["busy", t("Being read")];
  if (latest?.problem) return ["bad", t("Last reading failed")];
  return latest ? ["good", t("Last reading worked")] : ["quiet", t("Not read yet")];
}

function sourceCard(source) {
  const { address, access, feeds } = source;
  const names = { report: t("Make a report…"), summarize: t("Summarize…") };
  const tools = access === "ready" && maySubmit() && [
    makes().filter(Boolean).map(([make]) => h("a.button", { href: link("sources", address, { make }) }, names[make])),
    h("a.button", { href: link("schedules", null, { add: true, source: address }) }, t("Schedule…")),
  ];
  return h("section.card", { key: address },
    h("div.head", h("div.named", h("h2", address), badge(...stateOf(source))), h("div.tools", tools)),
    access !== "ready" && notice("warn", accessProblems()[access]),
    feeds.length > 0 ? feedTable(feeds, address) : access === "ready" && empty(t("Nothing has been read from it in the last 35 days.")));
}

function feedTable(feeds, address) {
  const purpose = ({ is_for_reports: isForReports, name, write_back: writes, batch_id: batch }) => [
    h("span.name", dotted(isForReports ? t("Report") : t("Summaries"), name !== address && name)),
    h("small", dotted(writes.includes("note") && t("writes notes"), writes.includes("tags") && t("writes tags"),
      batch && h("a", { href: link("batches", batch) }, t("Latest batch")))),
  ];
  return table(feeds, [
    [t("Read for"), "lead", purpose],
    [t("State"), "whole", feedLines],
    [t("Last read"), "figure.muted", (feed) => (feed.is_reading ? t("now") : ago(feed.read_at))],
  ]);
}

function feedLines({ is_reading: isReading, problem, waiting, unwritten, held_for: heldFor, written }) {
  const lines = [
    isReading ? h("p.busy", t("Reading, within the help desk's rate limit: {n} so far.", { n: waiting })) : [
      problem && h("p.bad", plainly(problem)),
      waiting > 0 && h("p", t("One ticket has been read, and waits for a batch to finish with it.|{n} tickets have been read, and wait for a batch to finish with them.", { n: waiting })),
    ],
    unwritten > 0 && h("p", t("One ticket is still to be written to.|{n} tickets are still to be written to.", { n: unwritten })),
    heldFor.map((reason) => h("p.warn", plainly(reason), " ", t("The workers will try again."))),
    Object.entries(written).map(([outcome, n]) => h("small", `${outcomeName(outcome)}: ${number(n)}`)),
  ].flat().filter(Boolean);
  return lines.length ? lines : h("span.muted", t("Nothing is waiting."));
}

function outcomeName(outcome) {
  return {
    written: t("Written back"),
    "there already": t("Had it already"),
    "given up": t("Given up"),
    "left out, as the ticket is gone": t("Left out, as the ticket is gone"),
    "left for the next run, as the ticket has changed": t("Left for the next run, as the ticket has changed"),
  }[outcome] ?? (/closed|snoozed/.test(outcome) ? t("Left out, as the ticket isn't open") : outcome);
}

const beingRead = new Set();

function runPage(address) {
  const top = heading(t("Read {address} now", { address }), { parent: { href: link("sources"), text: t("Sources") } });
  if (!maySubmit()) return [top, notice("warn", t("Your token doesn't allow this."))];
  return [top, loaded(useSources(), ({ sources }) => {
    const source = sources.find((one) => one.address === address);
    if (!source) return notice("bad", explainRefusal({ code: "not_found", message: "" }));
    return source.access === "ready" ? h("section.card.sheet", runForm(source)) : notice("warn", accessProblems()[source.access]);
  })];
}

function runForm(source) {
  const { address, feeds } = source;
  const fields = (values, isFinal) => {
    const estimate = isFinal && useEstimate(source, values);
    return [
      workFields(values, { make: param("make"), series: param("series") }),
      values.make === "report" && useChannels()?.length > 0 && [h("h2", t("Send the report to")), channelFields("to", [])],
      writeBackFields(source, values),
      h("h2", t("Estimate")),
      estimate && estimateView(estimate),
      estimate.data?.estimate?.cost_usd !== null && budgetField(),
      beingRead.has(address) && notice("busy",
        h("strong", t("Reading, within the help desk's rate limit: {n} so far.", { n: feeds.find((feed) => feed.is_reading)?.waiting ?? 0 })),
        h("p", t("Keep this tab open until the batch starts. If you close it, the reading goes on, and starting again takes up from there."))),
    ];
  };
  async function run(values) {
    requireConsent(source, values);
    const isReport = values.make === "report";
    const body = { ...bodyOf(source, values), budget: values.budget ? readDollars(values.budget) : null, ...(isReport && { notify: channelsIn(values, "to") }) };
    beingRead.add(address);
    const { id } = await whenRead(() => postOnce(isReport ? "reports" : "summary-batches", body)).finally(() => beingRead.delete(address));
    return here().id === address ? go("batches", id) : t("{address} has been read, and its batch has started.", source);
  }
  return form(`read ${address} ${param("make")}`, { fields, submit: t("Start"), run });
}
