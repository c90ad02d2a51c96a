// The server's codes and messages, said for someone who has no terminal.

import { supplied } from "./screens.js";
import { sentences } from "./sentences.js";
import { language, t, timeOfDay } from "./words.js";

// Why a batch is paused. Each is a reason and what to do about it.
const pauses = () => ({
  paused: [t("Paused by hand"), t("Someone paused it. It goes on when it is resumed.")],
  parked: [t("Set aside"), t("The command that was waiting for it has ended. Resume it to go on.")],
  budget_reached: [t("Budget reached"), t("One more ticket could take it past its budget. Raise the budget to go on.")],
  team_budget_reached: [t("Monthly budget reached"), t("Your team has used up its budget. It goes on next month, or when whoever runs jobmill raises that.")],
  earlier_turn_paused: [t("An earlier turn is paused"), t("It goes on once that turn of its session is resumed or cancelled.")],
  restored: [t("Interrupted"), t("The database was lost before it finished. Submit it again as before, and only what has no result will run.")],
  key_refused: [t("Key refused"), t("The model provider refused the key. Ask whoever runs jobmill to correct it, then resume.")],
  quota_exhausted: [t("Out of credit"), t("The account at the model provider has no credit left. Add some, then resume.")],
  unknown_model: [t("Unknown model"), t("The provider doesn't know this model. Ask whoever runs jobmill to check its name.")],
  unknown_price: [t("Unknown price"), t("A budget needs the model's price. Ask whoever runs jobmill to set it, then resume.")],
  every_job_fails: [t("Every job fails"), t("Job after job failed in the same way, so it stopped. The failures say why.")],
  provider_down: [t("Provider down"), t("The model provider hasn't answered for a long time. Resume once it is back.")],
  rate_limited: [t("Rate limited"), t("The model provider has refused calls for a long time. Resume later.")],
});

export function explainPause({ code, message }) {
  return Object.hasOwn(pauses(), code) ? pauses()[code] : [spelledOut(code), plainly(message)];
}

const errors = () => ({
  rejected: t("The provider rejected it"),
  refused: t("The model refused"),
  provider_error: t("The provider failed"),
  connection_error: t("No connection"),
  timeout: t("Timed out"),
  job_timeout: t("Timed out"),
  step_timeout: t("Timed out"),
  rate_limited: t("Rate limited"),
  malformed_reply: t("Unusable reply"),
  bad_reply: t("Unusable reply"),
  empty_reply: t("Empty reply"),
  too_many_lines: t("The summary was too long"),
  cut_off: t("The reply was cut off"),
  context_length: t("Too long for the model"),
  unreadable: t("Unreadable row"),
  invalid_input: t("Invalid input"),
  invalid_output: t("Invalid output"),
  handler_error: t("The job's code failed"),
  agent_error: t("The agent failed"),
  step_limit: t("The agent gave no answer"),
  code_error: t("Its code failed"),
  internal_error: t("A fault in jobmill"),
  blocked_loop: t("The job's code failed"),
  too_many_deferrals: t("It went past a limit"),
  too_many_steps: t("It went past a limit"),
  too_many_jobs: t("It went past a limit"),
  crashed: t("It crashed its worker"),
  session_deleted: t("The session was deleted"),
  cancelled: t("Cancelled"),
});

const spelledOut = (code) => String(code).replaceAll("_", " ").replace(/^./, (first) => first.toUpperCase());

export function errorName(code) {
  return Object.hasOwn(errors(), code) ? errors()[code] : spelledOut(code);
}

export function explainFlag(flag) {
  const [, code, what] = /^(\w+): (.*)$/s.exec(flag) ?? [];
  if (code === "not_in_ticket") return t("{what} isn't in the ticket", { what });
  if (code === "long_line") return t("A line is long");
  if (code === "invalid_field") return t("No fitting value for {what}", { what: fieldName(what) });
  if (code === "wrong_script") return t("It may be in the wrong language");
  return code ? `${spelledOut(code)}: ${what}` : spelledOut(flag);
}

const known = (names, key) => (Object.hasOwn(names, key) ? names[key] : key);

// The built-in fields and their values are English in the data. A user's own show as they were written.
export const fieldName = (name) => known({ sentiment: t("Sentiment"), urgency: t("Urgency"), resolved: t("Resolved") }, name);

export function fieldValue(name, given) {
  const sentiments = name === "sentiment" && { positive: t("positive"), neutral: t("neutral"), negative: t("negative") };
  return [given].flat().map((one) => known({ true: t("yes"), false: t("no"), null: "–", ...sentiments }, String(one))).join(", ");
}

export const fieldLabel = (name, given) => `${fieldName(name)}: ${fieldValue(name, given)}`;

export function explainRefusal({ code, message }) {
  return {
    no_answer: t("The server isn't answering."),
    unavailable: message.includes("Redis") && t("The server can't reach its database."),
    redis_full: t("The server's database is full. Try again once other batches have finished."),
    archive_unreadable: t("This has moved to the archive, which the server can't read."),
    not_found: t("Nothing is here. The link may be wrong, or what it named has been deleted."),
    forbidden: !message.startsWith("An admin") && t("Your token doesn't allow this."),
    already_decided: t("Someone else has decided this already, or it has expired."),
    stale_edit: t("Someone has edited the topics since you saw them, so nothing was changed. Look at them again first."),
    upload_gone: t("The server no longer has this file. Choose it again."),
    unreadable_file: t("The file can't be read. If it is a folder, zip it. If it has changed, choose it again."),
    too_large_for_proxy: t("A proxy in front of the server refuses files of this size. Tell whoever runs jobmill."),
    internal_error: t("Something went wrong on the server. Its log has more."),
  }[code] || plainly(message);
}

// What a running batch waits for, or what limits its speed.
export function explainHoldup({ code, message, values, until, pauses_at: pausesAt }) {
  const speed = t("The workers are going as fast as they can.");
  const reason = {
    no_worker: t("No worker that can run this is alive. It starts by itself once one is."),
    earlier_turn: t("Waiting for an earlier turn of its session."),
    throttled: t("{provider} has asked for a pause, as its rate limit is reached.", values),
    provider_failing: t("Calls to {provider} are failing, and are being tried again.", values),
    retrying: t("Calls to {provider} are failing, and are being tried again.", values),
    no_reply: t("{provider} hasn't replied for {seconds} seconds.", values),
    approval: t("Waiting for someone to approve a tool call."),
    provider_batch: t("Waiting for the provider's batch service, which can take a day."),
    deferred: t("Some jobs were put off."),
    producer: t("Waiting for the rest of its jobs to be submitted."),
    queued: t("Waiting for a worker to have room."),
    budget: t("It has slowed down, as its budget is nearly used up."),
    request_limit: t("The speed is limited to {limit} requests a minute.", values),
    token_limit: t("The speed is limited to {limit} tokens a minute.", values),
    provider_capacity: t("{provider} can't take more calls at once.", values),
    local_model: t("The local model is at work."),
    ramping_up: t("It is speeding up."),
    concurrency: speed, worker_cpu: speed, worker_memory: speed, worker_files: speed, worker_jobs: speed,
  }[code] ?? plainly(message);
  return [
    reason,
    until && code !== "no_reply" && t("The next try is at {time}.", { time: timeOfDay(until) }),
    pausesAt && t("With no answer by {time}, it pauses.", { time: timeOfDay(pausesAt) }),
  ].filter(Boolean).join(" ");
}

// The controls that stand for the command's flags.
export const controls = () => ({
  "id-column": t("Ticket id"),
  "text-column": t("Text to summarize"),
  "group-by": t("Join rows that share"),
  "reply-column": t("Join replies by"),
  "include-notes": t("Send private notes too"),
  encoding: t("Encoding"),
  budget: t("Budget"),
  "date-column": t("Date"),
  "customer-column": t("Customer column"),
  timezone: t("Time zone"),
  "date-order": t("Order of dates"),
  by: t("Break down by"),
});

// For `t`, to leave a sentence's groups to be filled in later.
export const KEEP = { a: "{a}", b: "{b}", c: "{c}" };

// A message with the page's controls in place of flags, and without its advice for a terminal.
// What the catalog lacks, such as a provider's own words, is announced as English.
export function plainly(message) {
  const names = controls();
  let [text, isKnown] = [message, language === "en"];
  for (const [pattern, words] of [...supplied("sentences"), ...sentences()]) {
    if (!pattern.test(text)) continue;
    if (!words) return "";
    text = text.replace(pattern, (_, a, b, c) => words.replace(/\{([abc])\}/g, (_, name) => ({ a, b, c }[name] ?? "")));
    isKnown = true;
  }
  text = text
    .replace(/, (?:line|row|record)s? ([\d,]+)(?: to ([\d,]+))?:/, (place, a, b) => (language === "en" ? place : `, ${t("line {a}", { a: b ? `${a}–${b}` : a })}:`))
    .split(/(?<=\.) /).filter((sentence) => !/`jobmill [a-z]/.test(sentence)).join(" ")
    .replace(/\b([Pp])ass (?=--)/g, (_, p) => (p === "P" ? "Use " : "use "))
    .replace(/(?<![\w-])--([a-z-]+[a-z])/g, (flag, name) => (Object.hasOwn(names, name) ? `“${names[name]}”` : flag));
  return isKnown || !text ? text : t("Something needs a look. In English: {text}", { text });
}

// What a notice advises, such as ["group_by", "ticket_id"], for a button to do.
export function advice(message) {
  const [, flag, column] = /pass --(group-by|reply-column) "?(.+?)"?\.$/.exec(message) ?? [];
  return flag && [flag.replace("-", "_"), column];
}
