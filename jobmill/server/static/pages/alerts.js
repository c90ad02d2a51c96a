// The messages that were raised for the team's channels, and whether each got there.

import { change, link, param } from "../address.js";
import { get, maySubmit, session } from "../api.js";
import { SLOWLY, live, use } from "../data.js";
import { h } from "../dom.js";
import { list, useList } from "../lists.js";
import { ago, badge, card, folded, heading, jobLink, loaded, prose, select, table } from "../parts.js";
import { t } from "../words.js";

const REMINDED_MS = 7 * 86_400_000;

export default {
  sections: () => [{ path: "alerts", name: t("Alerts"), place: 220, all: alertsPage }],
  attention() {
    const unsent = live("messages", { unsent: true }, SLOWLY).data?.messages ?? [];
    const stuck = unsent.filter(({ state, raised_at: at }) => state !== "waiting" && Date.now() - Date.parse(at) < REMINDED_MS);
    return [...Map.groupBy(stuck, ({ channel }) => channel)].map(([channel, { length: n }]) => ({
      tone: "warn",
      title: t("Messages to {channel} aren't getting through", { channel }),
      text: t("One message hasn't been sent.|{n} messages haven't been sent.", { n }),
      href: link("alerts", null, { show: "unsent" }),
    }));
  },
};

function alertsPage() {
  const query = { unsent: param("show") === "unsent" };
  const filter = select(t("Filter"), param("show"), [["", t("All messages")], ["unsent", t("Only those not sent")]], (show) => change({ show, after: null }));
  return [
    heading(t("Alerts"), {
      about: t("The reports, changes and warnings that were raised for your channels."),
      tools: maySubmit() && h("a.button", { href: link("schedules", null, { add: true, make: "alert" }) }, t("Set up an alert")),
    }),
    loaded(live("channels"), channelsCard),
    card(t("Messages"), filter, list(useList("messages", "messages", query),
      query.unsent ? t("No message is waiting or has failed.") : t("No message has been raised yet."), (rows) => messageTable(rows, query))),
  ];
}

function channelsCard({ channels }) {
  const start = session.caller.team === "default" ? "" : `${session.caller.team}/`;
  const how = [
    h("p", t("A channel is a name for a Slack, Teams or mail address. Whoever runs jobmill lists them where the workers start, and the addresses stay there.")),
    h("p.quote", h("code", `JOBMILL_CHANNELS=${start}support=`, h("wbr"), "slack://TOKEN_A/TOKEN_B/TOKEN_C")),
  ];
  const named = ({ name, is_failing: isFailing }) => (isFailing ? badge("bad", `${name} · ${t("Failing")}`) : badge("quiet", name));
  return channels.length
    ? card(t("Channels"), null, h("div.chips", channels.map(named)), folded("how", t("How to add one"), how))
    : card(t("No live worker has a channel"), null, how);
}

function messageTable(rows, query) {
  // Wording a report is dear, so that is done again only when the rows change.
  const version = String(rows.map(({ id, state }) => id + state));
  const asked = { ...query, text: true, cursor: param("after").split(",").at(-1), limit: rows.length };
  const source = use("worded messages", asked, ({ signal }) => get("messages", asked, { signal }), version);
  const worded = (source.data ?? source.earlier)?.messages;
  return table(rows, [
    [t("Message"), "lead.long", (row) => messageCell(row, worded?.find(({ id }) => id === row.id))],
    [t("State"), "state", (row) => badge(...stateOf(row))],
    [t("Channel"), "figure", ({ channel }) => channel],
    [t("Raised"), "figure.muted.bare", (row) => ago(row.raised_at)],
  ]);
}

function stateOf({ state, failures: n }) {
  return {
    sent: ["good", t("Sent")],
    waiting: ["busy", t("To be sent")],
    failing: ["bad", t("Not sent"), t("One try has failed. The workers go on trying for two days.|{n} tries have failed. The workers go on trying for two days.", { n })],
    no_channel: ["bad", t("Not sent"), t("No live worker has this channel. Tell whoever runs jobmill.")],
    given_up: ["bad", t("Given up"), t("It couldn't be sent to all its recipients within two days.")],
    dropped: ["quiet", t("Withdrawn"), t("Its report was cancelled or erased first.")],
  }[state];
}

function messageCell(row, words) {
  const why = h("p.bad", stateOf(row)[2]);
  if (row.schedule) {
    const news = {
      "has failed": t("Failed"), "is held up": t("Held up"), "is late": t("Late"), "has gone quiet": t("Gone quiet"),
      "works again": t("Works again"), "has new input again": t("Has new input again"),
    }[row.news];
    return [h("a.name", { href: link("schedules", row.schedule) }, `${t("Schedule {name}", { name: row.schedule })}: ${news}`), why];
  }
  // Its last paragraph is the way to its report. A whole report's first one has its three lines.
  const [, body, batch] = /^(.*)\n\n[^\n]*\b(b-[\w-]+)[^\n]*$/s.exec(words?.body) ?? [];
  const kind = row.is_whole ? t("Report") : t("Changes");
  if (batch) return [h("a.name", { href: link("batches", batch) }, words.title), h("small", kind), why, prose(row.is_whole ? body.split("\n\n")[0] : body)];
  return [jobLink(row.job_id, kind), why, !words && h("small.loading", t("Loading…"))];
}
