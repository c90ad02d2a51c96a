// Talking to the server. The token travels in a header, so no other site can borrow it.

import { pairs } from "./address.js";
import { redraw } from "./dom.js";

const TIMEOUT_MS = 30_000;

export const session = { token: sessionStorage.getItem("token"), isRefused: false, caller: null };

export function signIn(token) {
  Object.assign(session, { token, isRefused: false, caller: null });
  sessionStorage.setItem("token", token);
  redraw();
}

// The page stays where it is until the server has accepted the token.
export async function tryToken(token) {
  session.token = token;
  await get("me");
  signIn(token);
}

export const isAdmin = () => session.caller?.role === "admin";
export const maySubmit = () => isAdmin() || session.caller?.role === "submit";
export const maySteer = (work) => isAdmin() || (maySubmit() && work.submitted_by === session.caller.name);

class Refusal extends Error {
  constructor(status, body) {
    super(body?.error?.message ?? "");
    this.code = body?.error?.code ?? (status === 413 ? "too_large_for_proxy" : "no_answer");
    this.isOutage = !status || status >= 500;
    if (status === 401) session.isRefused = true;
  }
}

const authorization = () => (session.token ? { Authorization: `Bearer ${session.token}` } : {});

export function formOf(values) {
  const form = new FormData();
  for (const [name, value] of pairs(values)) form.append(name, value);
  return form;
}

// A folder, or a file that has changed since it was chosen, fails as a dead server does.
async function unsent(files) {
  const isReadable = await Promise.all(files.map((file) => file.slice(0, 1).arrayBuffer())).catch(() => false);
  return isReadable ? new Refusal(0) : new Refusal(400, { error: { code: "unreadable_file" } });
}

// `path` has no "v1/". A request that is `patient` may take any time.
async function send(method, path, { query = {}, json, form, key, signal, patient }, read) {
  const headers = authorization();
  if (json) headers["Content-Type"] = "application/json";
  if (key) headers["Idempotency-Key"] = key;
  const signals = [signal, !patient && AbortSignal.timeout(TIMEOUT_MS)].filter(Boolean);
  const init = { method, headers, body: json ? JSON.stringify(json) : form, signal: AbortSignal.any(signals) };
  let response;
  try {
    response = await fetch(`v1/${path}?${new URLSearchParams(pairs(query))}`, init);
    if (response.ok) return await read(response);
  } catch {
    signal?.throwIfAborted();
    throw await unsent(form?.getAll("file") ?? []);
  }
  throw new Refusal(response.status, await response.json().catch(() => null));
}

// A number that JavaScript would round, such as a long order number, keeps its digits as text.
const exactly = (_, value, { source } = {}) =>
  (Number.isInteger(value) && !Number.isSafeInteger(value) && source) || value;
const asJson = async (response) => {
  const text = await response.text();
  return JSON.parse(text, /\d{16}/.test(text) ? exactly : undefined);
};

export const get = (path, query, options) => send("GET", path, { query, ...options }, asJson);
export const post = (path, options = {}) => send("POST", path, options, asJson);
export const remove = (path) => send("DELETE", path, {}, () => {});

const keys = new Map();

// The same request keeps its key until it succeeds, so pressing again after a lost reply starts nothing twice.
export async function postOnce(path, json) {
  const request = JSON.stringify([path, json]);
  if (!keys.has(request)) keys.set(request, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  const made = await post(path, { json, key: keys.get(request), patient: true });
  keys.delete(request);
  return made;
}

// A plain link can't carry the token.
export async function download(path, name, options = {}) {
  const file = await send(options.form ? "POST" : "GET", path, { ...options, patient: true }, (reply) => reply.blob());
  const href = URL.createObjectURL(file);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// Unlike fetch, XMLHttpRequest tells how much has been sent.
export function upload(files, signal, onProgress) {
  return new Promise((resolve, reject) => {
    const request = Object.assign(new XMLHttpRequest(), { responseType: "json" });
    request.open("POST", "v1/uploads");
    for (const [name, value] of Object.entries(authorization())) request.setRequestHeader(name, value);
    request.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
    request.onloadend = async () => {
      if (request.status === 201) resolve(request.response);
      else reject(request.status ? new Refusal(request.status, request.response) : await unsent(files));
    };
    signal.onabort = () => request.abort();
    request.send(formOf({ file: files }));
  });
}
