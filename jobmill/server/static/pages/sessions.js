// The list of sessions, and one session's history.

import { link } from "../address.js";
import { live } from "../data.js";
import { h } from "../dom.js";
import { arrivals, list, useList } from "../lists.js";
import { ago, badge, card, dotted, empty, heading, jobLink, prose, sessionLink, table, value } from "../parts.js";
import { number, t } from "../words.js";
import { jobOutcome, retryButton } from "./job.js";

const MOST_UNANSWERED = 25;

export default {
  sections: () => [{ path: "sessions", name: t("Sessions"), place: 330, all: sessionsPage, one: historyPage }],
};

function sessionsPage() {
  const sessions = useList("sessions", "sessions");
  return [
    heading(t("Sessions"), { about: t("Each is a conversation with an agent, which remembers its turns."), tools: arrivals(sessions) }),
    h("section.card", list(sessions, t("No session has had an answer yet."), (rows) => table(rows, [
      [t("Session"), "whole.name", (session) => sessionLink(session.id)],
      [t("Turns"), "figure", (session) => number(session.history_count)],
      [t("Last turn"), "figure.muted", (session) => ago(session.updated_at)],
    ]))),
  ];
}

function historyPage(id) {
  const history = useList("sessions/history", "turns", { id });
  const unanswered = live("sessions/unanswered", { id, limit: MOST_UNANSWERED }).data;
  const none = t("No turn of this session has succeeded yet.");
  const session = history.data ?? history.earlier;
  return [
    heading(id, {
      parent: { href: link("sessions"), text: t("Sessions") },
      about: session?.id === id && dotted(t("One turn|{n} turns", { n: session.history_count }), ago(session.updated_at)),
    }),
    unanswered?.turns.length > 0 && unansweredCard(unanswered),
    session?.id === id && h("div.pair",
      memoryCard(session.memory),
      Object.keys(session.state).length > 0 && card(t("Saved state"), null, value(session.state))),
    history.error?.code === "not_found" ? h("div.card", empty(none)) : card(t("History, newest first"), null, list(history, none, (turns) => table(turns, [
      [t("Turn"), "id.short", (turn) => (turn.job_id ? jobLink(turn.job_id, turn.number) : turn.number)],
      [t("Input"), "half", (turn) => prose(turn.input)],
      [t("Answer"), "half", (turn) => [value(turn.answer ?? turn.summary), turn.agent !== "default" && badge("quiet", turn.agent)]],
      [t("Ended"), "figure.muted.bare", (turn) => ago(turn.at)],
    ], (turn) => turn.number))),
  ];
}

function unansweredCard({ turns, next_cursor: more }) {
  return card(t("Turns without an answer"), h("span.muted", t("The agent doesn't remember these.")),
    table(turns, [
      [t("Submitted"), "id", (turn) => jobLink(turn.id, ago(turn.created_at))],
      [t("Input"), "half", (turn) => prose(turn.input ?? "")],
      [t("Result"), "half", jobOutcome],
      [t("Actions"), "actions", retryButton],
    ]),
    more !== null && h("p.muted", t("These are the latest {n}.", { n: turns.length })));
}

function memoryCard({ summary, quotes, turns }) {
  const names = { user_requests: t("Requests, word for word"), user_details: t("Details, word for word") };
  const quoted = Object.entries(quotes).filter(([, sentences]) => sentences.length);
  return (summary.length > 0 || quoted.length > 0) && card(t("Memory of the first turn|Memory of the first {n} turns", { n: turns }), null,
    h("p.muted", t("The agent is given this in place of those turns.")),
    summary.length > 0 && value(summary),
    quoted.map(([sort, sentences]) => h("div", h("h3", names[sort] ?? sort), h("div.quote", value(sentences)))));
}
