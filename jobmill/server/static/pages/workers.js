// For whoever runs jobmill: the backlog, the throughput and the workers.

import { link } from "../address.js";
import { live } from "../data.js";
import { h } from "../dom.js";
import { plainly } from "../messages.js";
import { card, dotted, empty, heading, loaded, notice } from "../parts.js";
import { duration, fromNow, number, t } from "../words.js";

const CHART = { width: 600, height: 100 };
const RECENT_SAMPLES = 3;

export default {
  sections: () => [{ path: "workers", name: t("Workers"), place: 410, all: workersPage }],
  attention: () => troubles(live("overview").data).map((trouble) => ({ ...trouble, href: link("workers") })),
};

function workersPage() {
  const samples = live("throughput").data?.samples ?? [];
  return [heading(t("Workers"), { about: t("The processes that run the jobs, and what waits for them.") }), loaded(live("overview"), (overview) => [
    troubles(overview).map(({ tone, title, text }) => notice(tone, h("strong", title), text && h("p", text))),
    tiles(overview, samples),
    h("div.pair",
      card(t("Throughput"), h("span.legend", h("span.busy", t("jobs a second")), h("span.bad", t("failed"))), chart(samples)),
      card(t("Workers"), null, workerList(overview.workers))),
  ])];
}

function troubles(overview) {
  if (!overview) return [];
  const { queues, workers, archive, notices } = overview;
  const unserved = Object.entries(queues).filter(([kind]) => !workers.some((w) => [...w.kinds, ...w.routes].includes(kind)));
  const n = unserved.reduce((sum, [, queue]) => sum + queue.waiting, 0);
  return [
    n > 0 && { tone: "bad", title: t("One job has no worker to run it|{n} jobs have no worker to run them", { n }), text: t("Tell whoever runs jobmill.") },
    ...archive.problems.map((problem) => ({ tone: "bad", title: t("Results aren't being archived"), text: plainly(problem) })),
    ...notices.map(plainly).map((text) => text && { tone: "warn", title: t("A note for whoever runs jobmill"), text }),
  ].filter(Boolean);
}

function tiles({ queues, workers, archive }, samples) {
  const sum = (items, name) => items.reduce((total, item) => total + item[name], 0);
  const [all, recent] = [Object.values(queues), samples.slice(-RECENT_SAMPLES)];
  const [waiting, paused] = [sum(all, "waiting"), sum(all, "paused")];
  const oldest = Math.max(0, ...all.map((queue) => queue.oldest_seconds));
  const backlog = dotted(waiting && t("for up to {time}", { time: duration(oldest) }), paused && t("{n} more paused", { n: paused }));
  const tile = (name, figure, note) => h("div.card", h("dt", name), h("dd", number(figure)), h("dd.muted", note));
  return h("dl.tiles",
    tile(t("Jobs a second"), sum(recent, "ended") / (recent.length || 1), t("peak {n}", { n: Math.max(0, ...samples.map((s) => s.ended)) })),
    tile(t("Waiting"), waiting, backlog.length ? backlog : t("no backlog")),
    tile(t("Running"), sum(all, "running"), t("on one worker|on {n} workers", { n: workers.length })),
    tile(t("Not yet archived"), archive.lag_events,
      archive.lag_events ? t("{time} behind", { time: duration(archive.lag_seconds) }) : t("up to date")));
}

function chart(samples) {
  const { width, height } = CHART;
  const now = samples.at(-1)?.at ?? 0;
  const seconds = Math.max(now - (samples[0]?.at ?? 0), 60);
  const peak = Math.max(0, ...samples.map((sample) => sample.ended));
  const scale = 10 ** Math.floor(Math.log10(Math.max(peak, 1)));
  const top = scale * [1, 2, 3, 4, 6, 8, 10].find((step) => step * scale >= peak);
  const x = (sample) => (width * (1 - (now - sample.at) / seconds)).toFixed(1);
  const trace = (name) => samples.map((s) => `${x(s)},${(height * (1 - s[name] / top)).toFixed(1)}`).join(" ");
  const area = (name) => `M${x(samples[0])},${height} ${trace(name)} V${height}`;
  const frame = { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", role: "img" };
  return h("div.chart",
    h("div.scale", [top, top / 2, 0].map((rate) => h("span", number(rate)))),
    h("svg", { ...frame, "aria-label": t("Jobs a second, peaking at {n}", { n: peak }) },
      h("path.grid", { d: [0, height / 2, height].map((y) => `M0,${y} H${width}`).join(" ") }),
      samples.length > 1 && [
        h("path.area.busy", { d: area("ended") }),
        h("path.area.bad", { d: area("failed") }),
        h("path.line.busy", { d: `M${trace("ended")}` }),
      ]),
    h("div.times", h("span", fromNow(Date.now() - 1000 * seconds)), h("span", t("now"))));
}

function workerList(workers) {
  if (!workers.length) return empty(t("No worker is alive."));
  return h("ul.workers", workers.map(({ id, model, provider, running, counters }) => {
    const { jobs = 0, calls = 0, call_ms: callMs = 0 } = counters;
    return h("li", { key: id },
      h("span.name", id),
      h(`span.${running ? "busy" : "muted"}`, running ? t("{n} running", { n: running }) : t("idle")),
      h("small", dotted(model, provider)),
      h("small", dotted(t("One job|{n} jobs", { n: jobs }), calls && t("{time} a call", { time: duration(callMs / calls / 1000) }))));
  }));
}
