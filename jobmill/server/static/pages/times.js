// When a schedule runs: cron expressions in plain words, and the fields that make one.

import { SLOWLY, live } from "../data.js";
import { h } from "../dom.js";
import { explainRefusal } from "../messages.js";
import { language, t } from "../words.js";
import { ownZone, zoneOf } from "./source_form.js";

const WEEKDAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];
const LAST_COMMON_DAY = 28;
const TIMES_SHOWN = 5;

// 1 January 2023 was a Sunday.
const weekdayName = (day) => new Date(Date.UTC(2023, 0, 1 + WEEKDAYS.indexOf(day))).toLocaleDateString(language, { weekday: "long", timeZone: "UTC" });

export const inZone = (moment, timeZone) => new Date(moment).toLocaleString(language, {
  weekday: "short", month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23", timeZone,
  year: new Date(moment).getFullYear() === new Date().getFullYear() ? undefined : "numeric",
});

// The fields' values for an expression. One that they can't say stays as it is.
function parsed(cron) {
  const [, minute, hour, day, weekday] = /^(\d\d?) (\d\d?|\*) (\d\d?|\*) \* (\S+)$/.exec(cron.toUpperCase()) ?? [];
  const time = `${hour?.padStart(2, "0")}:${minute?.padStart(2, "0")}`;
  const named = WEEKDAYS.includes(weekday) ? weekday : /^[0-7]$/.test(weekday) && WEEKDAYS[weekday % 7];
  if (hour === "*") return day === "*" && weekday === "*" ? { every: "hour", minute: Number(minute) } : { every: "cron" };
  if (day !== "*") return day <= LAST_COMMON_DAY && weekday === "*" ? { every: "month", day: Number(day), time } : { every: "cron" };
  if (named) return { every: "week", weekday: named, time };
  return { every: { "*": "day", "1-5": "workday", "MON-FRI": "workday" }[weekday] ?? "cron", time };
}

export function cronOf({ every, minute, time, day, weekday, cron }) {
  if (every === "cron") return cron.trim();
  if (every === "hour") return minute && `${minute} * * * *`;
  const days = { day: "* * *", workday: "* * MON-FRI", week: `* * ${weekday}`, month: day && `${day} * *` }[every];
  return time && days && `${time.split(":").map(Number).toReversed().join(" ")} ${days}`;
}

export function inWords({ cron, timezone }) {
  const { every, minute, time, day, weekday } = parsed(cron);
  const words = {
    hour: t("Every hour at :{minute}", { minute: String(minute).padStart(2, "0") }),
    day: t("Every day at {time}", { time }),
    workday: t("Monday to Friday at {time}", { time }),
    week: weekday && t("Every {weekday} at {time}", { weekday: weekdayName(weekday), time }),
    month: t("On day {day} of each month at {time}", { day, time }),
  };
  return `${words[every] ?? `cron ${cron}`} (${timezone})`;
}

export function timeFields(values, isFinal, { cron, timezone = ownZone() }) {
  const start = { minute: 0, time: "09:00", day: 1, weekday: "MON", ...parsed(cron) };
  const { every } = values;
  const rhythms = [
    ["hour", t("Every hour")], ["day", t("Every day")], ["workday", t("Monday to Friday")], ["week", t("Every week")], ["month", t("Every month")],
    ["cron", t("By a cron expression")],
  ];
  const weekdays = () => [...WEEKDAYS.slice(1), "SUN"].map((day) => [day, isFinal && weekdayName(day)]);
  const named = (zones) => [...new Set(zones)].map((zone) => [zone, zone.replaceAll("_", " ")]);
  return [
    { name: "every", label: t("How often"), value: start.every, options: rhythms },
    every === "hour" && { name: "minute", label: t("Minutes past the hour"), type: "number", min: 0, max: 59, value: start.minute, required: true },
    every === "week" && { name: "weekday", label: t("Day of the week"), value: start.weekday, options: weekdays() },
    every === "month" && { name: "day", label: t("Day of the month"), type: "number", min: 1, max: LAST_COMMON_DAY, value: start.day, required: true },
    !["hour", "cron"].includes(every) && { name: "time", label: t("Time of day"), type: "time", value: start.time, required: true },
    every === "cron" && { name: "cron", label: t("Cron expression"), value: cron, required: true, maxlength: 200, hint: t("Minute, hour, day, month and weekday.") },
    { name: "zone", label: t("Time zone"), options: [...named([timezone, ownZone(), "UTC"]), ["other", t("Another time zone…")]] },
    values.zone === "other" && { name: "otherZone", label: t("Which time zone"), value: timezone, options: named(Intl.supportedValuesOf("timeZone")) },
    isFinal && cronOf(values) && nextRuns(cronOf(values), zoneOf(values)),
  ];
}

// Its lines are there before their times, so that what is below doesn't slide from under a finger.
function nextRuns(cron, timezone) {
  const { data, error } = live("schedule-times", { cron, timezone }, SLOWLY);
  const lines = data?.times.map((moment) => inZone(moment, timezone)) ?? Array(TIMES_SHOWN).fill("…");
  return h("div.quote.next-runs", { "aria-live": "polite" }, h("small", t("Next runs")),
    error ? h("p.bad", explainRefusal(error)) : h("ul", lines.map((line) => h("li", line))));
}
