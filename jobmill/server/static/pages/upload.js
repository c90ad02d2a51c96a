// Sending a file to the server, which keeps it only until it is submitted.

import { change, go, here, param } from "../address.js";
import { formOf, post, remove, session, upload } from "../api.js";
import { h, redraw } from "../dom.js";
import { explainRefusal } from "../messages.js";
import { bar, notice } from "../parts.js";
import { bytes, t } from "../words.js";

const MOST_FILES = 100;
const COLUMN_OPTIONS = ["id_column", "text_column", "group_by", "reply_column", "encoding", "date_column", "by"];

// By the id of an upload or a batch, the files that this tab sent for it.
export const sentFiles = new Map();

let sending = null;

export async function takeFiles(files, choices = {}) {
  sending?.stop.abort();
  if (here().section !== "new") go("new", null, choices);
  if (param("upload")) {
    remove(`uploads/${encodeURIComponent(param("upload"))}`).catch(() => {});
    change(Object.fromEntries(["upload", "file", "change", ...COLUMN_OPTIONS].map((option) => [option, null])), { replace: true });
  }
  redraw();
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
      sentFiles.set(kept.id, files);
      sending = null;
      if (here().section === "new") change({ upload: kept.id, file: kept.name, size: kept.size }, { replace: true });
    } catch (error) {
      mine.problem = explainRefusal(error);
    }
  }
  redraw();
}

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
  return [
    sending && here().section === "new" && h("div", { role: "alert" }, notice("bad", sending.problem)),
    h(`div.drop.${style}`,
      h("div",
        h("strong", t("Drop a ticket export here")),
        h("p.muted", t("CSV, Excel, JSON, mail, Parquet or a zip of those, up to {limit}. You see the cost before anything starts.",
          { limit: bytes(session.caller.max_upload_bytes) }))),
      filePicker(t("Choose a file"), takeFiles, "primary")),
  ];
}
