// Tool calls that wait for a person.

import { action, ask } from "../actions.js";
import { link } from "../address.js";
import { isAdmin, post, session } from "../api.js";
import { live } from "../data.js";
import { h } from "../dom.js";
import { Mistake } from "../forms.js";
import { arrivals, list, useList } from "../lists.js";
import { explainRefusal } from "../messages.js";
import { ago, dotted, folded, heading, jobLink, loaded, notice, prose, sessionLink, value } from "../parts.js";
import { fromNow, t } from "../words.js";
import { decision, timeline } from "./timeline.js";

export default {
  sections: () => [{ path: "approvals", name: t("Approvals"), place: 320, count: session.caller?.pending_approvals, all: approvalsPage }],
  attention() {
    const n = session.caller.pending_approvals;
    return n > 0 && { tone: "warn", title: t("One tool call is waiting for approval.|{n} tool calls are waiting for approval.", { n }), href: link("approvals") };
  },
};

function approvalsPage() {
  const approvals = useList("approvals", "approvals", {}, (id, { status }) => status === "pending" && `approvals/${id}`);
  return [
    heading(t("Approvals"), { about: t("An agent runs these calls only if a person approves, and exactly as shown."), tools: arrivals(approvals) }),
    h("section", list(approvals, t("Nothing is waiting for approval."), (rows) => rows.map((approval) => approvalCard(approval)))),
  ];
}

// On a job's page. One that has been decided keeps its place, or the job's next call would take it.
export function approvalsOf(source) {
  const { approval } = source.data;
  source.approvals ??= new Map();
  if (approval) source.approvals.set(approval.id, approval);
  return [...source.approvals].map(([id, seen]) =>
    approvalCard((id !== approval?.id && live(`approvals/${id}`, {}, "decided").data) || seen, { hasTurn: false }));
}

function approvalCard(approval, { hasTurn = true } = {}) {
  const { id, tool, cause, status } = approval;
  const caution = {
    in_doubt: t("This call began before, and may have run. Approving runs it again."),
    failed_before: t("This call ran before the job failed. Approving runs it again."),
    similar_call: t("This tool has run in this job already, with other arguments."),
  }[cause];
  const turn = hasTurn && live(`jobs/${approval.job_id}/timeline`, {}, status);
  return h("article.card.approval", { key: id, "aria-label": `${tool} ${id}` },
    h("div.head", h("div",
      h("h2", h("code", tool)),
      h("p.muted", dotted(approval.agent, approval.session && sessionLink(approval.session), ago(approval.requested_at), hasTurn && jobLink(approval.job_id, t("Open the job")))))),
    caution && notice("warn", caution),
    h("div.pair.even",
      h("div", h("h3", t("Arguments")), argumentsOf(approval)),
      turn?.data?.input && h("div", h("h3", t("The request")), h("div.quote", prose(turn.data.input)))),
    Object.keys(approval.metadata).length > 0 && value(approval.metadata),
    h("div.tools.decide",
      isAdmin() && buttons(approval),
      status !== "pending" ? decision(approval) : h("p.muted",
        !isAdmin() && [t("Only an admin's token can decide."), " "],
        t("With no decision, it is denied {when}.", { when: fromNow(approval.expires_at) }))),
    turn && folded(id, t("The turn so far"), loaded(turn, (found) => timeline(found.timeline))));
}

// Characters that can't be seen, or that turn text round, could make one argument look like another.
const spelled = (text) => text.replace(/[^\P{C}\n]/gu, (mark) => `\\u{${mark.codePointAt(0).toString(16)}}`);

// They are never cut, since a part could be taken for the whole.
const argumentsOf = (approval) => h("div.quote", value(approval.arguments, (text) => h("div.text", spelled(text))));

function buttons(approval) {
  const { id, tool, status } = approval;
  const isOff = status !== "pending";
  const deny = () => isOff || ask({
    title: t("Deny this call of {tool}?", { tool }),
    text: argumentsOf(approval),
    field: { label: t("Reason, which the agent is told (optional)"), maxlength: 2000 },
    confirm: t("Deny"), style: "danger",
    run: (reason) => post(`approvals/${id}/deny`, { json: { reason: reason || null } }).then(() => t("Denied"), (error) => {
      throw error.code === "already_decided" && reason ? new Mistake(`${explainRefusal(error)} ${t("Your reason wasn't passed on.")}`) : error;
    }),
  });
  return [
    action(t("Approve"), () => post(`approvals/${id}/approve`).then(() => t("Approved")), { style: "primary", id, isOff }),
    h("button", { onclick: deny, "aria-disabled": isOff }, t("Deny…")),
  ];
}
