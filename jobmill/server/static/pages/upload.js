// Sending a file to the server, which keeps it only until it is submitted.

import { say } from "../actions.js";
import { change, go, here, link, param } from "../address.js";
import { formOf, post, remove, session, upload } from "../api.js";
import { h, redraw } from "../dom.js";
import { explainRefusal } from "../messages.js";
import { bar, notice } from "../parts.js";
import { bytes, t } from "../words.js";

const MOST_FILES = 100;
// What was chosen for one file means nothing for the next.
const OF_ONE_FILE = /^(upload|file|size|\w+_column|group_by|by|encoding|date_order|change)$/;

// By the id of an upload or a batch, the files that this tab sent for it.
export const sentFiles = new Map();

let sending = null;

// The form of the file that is uploaded and not yet started, as its address had it last.
const unstarted = () => new URLSearchParams(sessionStorage.getItem("unstarted") ?? "");
export const rememberForm = () => sessionStorage.setItem("unstarted", here().query);
export const forgetForm = (id) => unstarted().get("upload") === id && sessionStorage.removeItem("unstarted");

function discard(id) {
  remove(`uploads/${encodeURIComponent(id)}`).catch(() => {});
  sentFiles.delete(id);
  forgetForm(id);
  redraw();
}

// `choices` are what the form starts with, unless it is open already.
export async function takeFiles(files, choices = {}) {
  sending?.stop.abort();
  if (here().section !== "new") go("new", null, choices);
  new Set([param("upload"), unstarted().get("upload")]).forEach((id) => id && discard(id));
  change(Object.fromEntries([...here().query.keys()].filter((name) => OF_ONE_FILE.test(name)).map((name) => [name, null])), { replace: true });
  const { query } = here();
  const size = files.reduce((sum, file) => sum + file.size, 0);
  const name = files.map((file) => file.name).join(", ").slice(0, 200);
  const mine = (sending = { name, share: 0, stop: new AbortController() });
  const limit = session.caller.max_upload_bytes;
  if (size > limit) {
    mine.problem = t("{name} has {size}, and the limit is {limit}. Zip it, or split it.", { name, size: bytes(size), limit: bytes(limit) });
  } else if (files.length > MOST_FILES) {
    mine.problem = t("Send at most {n} files at once, or zip them.", { n: MOST_FILES });
  } else {
    try {
      const kept = await upload(files, mine.stop.signal, (share) => ((mine.share = share), redraw()));
      const described = { upload: kept.id, file: kept.name, size: kept.size };
      sentFiles.set(kept.id, files);
      sending = null;
      sessionStorage.setItem("unstarted", `${query}&${new URLSearchParams(described)}`);
      if (here().section === "new") change(described, { replace: true });
      else say(t("{name} is uploaded. Choose “Upload” to go on with it.", { name }));
    } catch (error) {
      mine.problem = explainRefusal(error);
      if (here().section !== "new" && !mine.stop.signal.aborted) say(`${name}: ${mine.problem}`);
    }
  }
  redraw();
}

addEventListener("popstate", () => sending?.problem && here().section !== "new" && (sending = null));
addEventListener("beforeunload", (event) => void (sending && !sending.problem && event.preventDefault()));

// If the server has lost the upload, or another server answers, the file itself goes along.
export async function postWithFile(path, values, options) {
  const send = (source) => post(path, { ...options, form: formOf({ ...values, ...source }), patient: true });
  const id = param("upload");
  try {
    return await send({ upload: id });
  } catch (error) {
    if (error.code !== "upload_gone" || !sentFiles.has(id)) throw error;
    return send({ file: sentFiles.get(id) });
  }
}

export function filePicker(label, take, style = "") {
  function onchange({ target }) {
    if (target.files.length) take([...target.files]);
    target.value = "";
  }
  return h(`label.button.${style}`, label, h("input.unseen", { type: "file", multiple: true, onchange }));
}

export function dropZone(style = "") {
  if (sending && !sending.problem) {
    const stop = () => (sending.stop.abort(), (sending = null), redraw());
    const meaning = { role: "progressbar", "aria-label": t("Progress"), "aria-valuenow": Math.round(100 * sending.share) };
    return h(`div.drop.${style}`,
      h("div", h("strong", t("Uploading {name}…", sending)), bar([["busy", sending.share]], meaning)),
      h("button", { onclick: stop }, t("Stop")));
  }
  const left = unstarted();
  return [
    sending && h("div", { role: "alert" }, notice("bad", sending.problem)),
    left.has("upload") && notice("busy", h("div.toolbar",
      h("span", t("{name} is uploaded, and hasn't been started.", { name: left.get("file") })),
      h("div.tools",
        h("button", { onclick: () => discard(left.get("upload")) }, t("Discard")),
        h("a.button.primary", { href: `${link("new")}?${left}` }, t("Continue"))))),
    h(`div.drop.${style}`,
      h("div",
        h("strong", matchMedia("(pointer: coarse)").matches ? t("Upload a ticket export") : t("Drop a ticket export here")),
        h("p.muted", t("CSV, Excel, JSON, mail, Parquet or a zip of those, up to {limit}. You see the cost before anything starts.",
          { limit: bytes(session.caller.max_upload_bytes) }))),
      filePicker(t("Choose a file"), takeFiles, "primary")),
  ];
}
