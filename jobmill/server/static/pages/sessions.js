// The list of sessions, and one session's history.

import { link } from "../address.js";
import { h } from "../dom.js";
import { arrivals, list, useList } from "../lists.js";
import { ago, badge, card, dotted, empty, heading, jobLink, prose, sessionLink, table, value } from "../parts.js";
import { number, t } from "../words.js";

export default {
  sections: () => [{ path: "sessions", name: t("Sessions"), place: 330, all: sessionsPage, one: historyPage }],
};

function sessionsPage() {
  const sessions = useList("sessions", "sessions");
  return [
    heading(t("Sessions"), { about: t("Each is a conversation with an agent, which remembers its turns."), tools: arrivals(sessions) }),
    h("section.card", list(sessions, t("No session yet."), (rows) => table(rows, [
      [t("Session"), "whole.name", (session) => sessionLink(session.id)],
      [t("Turns"), "figure", (session) => number(session.history_count)],
      [t("Last turn"), "figure.muted", (session) => ago(session.updated_at)],
    ]))),
  ];
}

function historyPage(id) {
  const history = useList("sessions/history", "turns", { id });
  const none = t("No turn of this session has succeeded yet.");
  const session = history.isCurrent && history.data;
  return [
    heading(id, {
      parent: { href: link("sessions"), text: t("Sessions") },
      about: session && dotted(t("One turn|{n} turns", { n: session.history_count }), ago(session.updated_at)),
    }),
    session && h("div.pair.even",
      session.memory.summary.length > 0 && card(t("Memory of the first {n} turns", { n: session.memory.turns }), null, value(session.memory.summary)),
      Object.keys(session.state).length > 0 && card(t("Saved state"), null, value(session.state))),
    history.error?.code === "not_found" ? h("div.card", empty(none)) : card(t("History, newest first"), null, list(history, none, (turns) => table(turns, [
      [t("Turn"), "id", (turn) => (turn.job_id ? jobLink(turn.job_id, turn.number) : turn.number)],
      [t("Input"), "half", (turn) => prose(turn.input)],
      [t("Answer"), "half", (turn) => [value(turn.answer ?? turn.summary), turn.agent !== "default" && badge("quiet", turn.agent)]],
      [t("Ended"), "figure.muted.bare", (turn) => ago(turn.at)],
    ], (turn) => turn.number))),
  ];
}
