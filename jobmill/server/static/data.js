// What a page shows from the server. A page asks for it each time it is drawn, and it is kept
// fresh for as long as the page goes on asking.

import { get } from "./api.js";
import { redraw } from "./dom.js";

const POLL_MS = 1000;
const SLOW_POLL_MS = 5000;
const OVERDUE_MS = 4000;

// A version, for what is dear to read and seldom changes.
export const SLOWLY = Symbol("slowly");

const sources = new Map();
const asked = new Set();

// Gives {data, error, isCurrent, earlier}. The data is always that of these `inputs`, so it can't
// stand under another's label. `earlier` is what this name gave for the inputs before them.
// Without a `version`, `load` is repeated every second or so, and with one whenever that changes.
// It is given {signal, previous, partly}, where `partly` shows data early.
export function use(name, inputs, load, version) {
  const key = JSON.stringify([name, inputs]);
  asked.add(key);
  if (sources.has(key)) return Object.assign(sources.get(key), { load, version });
  const before = [...sources.values()].findLast((source) => source.name === name);
  const source = { name, load, version, isCurrent: false, error: null, earlier: before?.data ?? before?.earlier };
  sources.set(key, source);
  restart(source);
  return source;
}

export function live(path, query = {}, version = undefined) {
  return use(path, query, ({ signal }) => get(path, query, { signal }), version);
}

function drop(isWanted) {
  for (const [key, source] of sources) {
    if (isWanted(key, source)) continue;
    source.running.abort();
    sources.delete(key);
  }
}

// Called after each drawing.
export function dropUnused() {
  drop((key) => asked.has(key));
  asked.clear();
}

let erasures;

// After an erasure all is read anew, since even what seemed final may have held erased text.
export function dropErased(me) {
  const [before, now] = [erasures, me?.data?.erasures];
  erasures = now ?? before;
  if (before !== undefined && before !== erasures) drop((_, source) => source === me);
}

// After an action, so that no reply from before it is shown.
export function refresh() {
  return Promise.all([...sources.values()].filter(isPolled).map(restart));
}

export const isLoaded = () => [...sources.values()].every((source) => source.isCurrent || source.error);

// Null while all is well, and otherwise {error, since}: why the page is out of date, and from when.
export function staleness() {
  const isOverdue = ({ askedAt, version }) => version === undefined && askedAt && performance.now() - askedAt > OVERDUE_MS;
  const late = [...sources.values()].filter((source) => source.error?.isOutage || isOverdue(source));
  const times = late.map((source) => source.heardAt).filter(Boolean);
  return late.length ? { error: late[0].error, since: times.length ? Math.min(...times) : null } : null;
}

const isPolled = ({ version }) => version === undefined || version === SLOWLY;
const rest = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));

function restart(source) {
  source.running?.abort();
  const { signal } = (source.running = new AbortController());
  const first = read(source, signal);
  first.then(async (last) => {
    while (!signal.aborted) {
      // A busy server is asked less often.
      const [least, ratio] = source.version === SLOWLY && !source.error ? [SLOW_POLL_MS, 20] : [POLL_MS, 3];
      await rest(Math.min(Math.max(least, ratio * last.milliseconds), 60_000));
      const isDue = () => isPolled(source) || source.version !== last.version || source.error?.isOutage;
      while (!signal.aborted && (document.hidden || !isDue())) await rest(200);
      if (!signal.aborted) last = await read(source, signal);
    }
  });
  return first;
}

async function read(source, signal) {
  const [started, { version, data: previous }] = [performance.now(), source];
  const set = (changes) => {
    if (!signal.aborted) Object.assign(source, changes);
    redraw();
  };
  const partly = (data) => set({ askedAt: performance.now(), ...(previous ? {} : { data, isCurrent: true }) });
  source.askedAt = started;
  try {
    const data = await source.load({ signal, previous, partly });
    set({ data, error: null, isCurrent: true, askedAt: null, heardAt: Date.now() });
    return { version, milliseconds: performance.now() - started };
  } catch (error) {
    set({ error, askedAt: null });
    return { version, milliseconds: 0 };
  }
}
