// Taking a batch's results, or a report, away as a file.

import { change, param } from "../address.js";
import { download, formOf } from "../api.js";
import { h, redraw } from "../dom.js";
import { explainRefusal } from "../messages.js";
import { card } from "../parts.js";
import { t } from "../words.js";
import { ended, nameOf, wordsOf } from "../work.js";
import { filePicker, sentFiles } from "./upload.js";

let latest = {};

addEventListener("popstate", () => (latest.problem = null));

// A file's name without its format, as "tickets.2026.03" of "tickets.2026.03.csv.gz".
export const stemOf = (name) => name.replace(/(?<=.)(\.([ctp]sv|tab|txt|jsonl?|ndjson|xls[xmb]?|ods|eml|mbox|parquet))?(\.(gz|zip))?$/i, "");

// `files` are [label, path, name, options]. The server can take minutes over a large one.
export function downloadButtons(owner, files, isOff = false) {
  const mine = latest.owner === owner ? latest : {};
  async function save(label, path, name, options) {
    if (mine.making || isOff) return;
    const run = (latest = { owner, making: label });
    redraw();
    await download(path, name, options).catch((error) => (run.problem = explainRefusal(error)));
    run.making = null;
    redraw();
  }
  return h("div.tools.downloads",
    files.map((file) => h("button.download", { onclick: () => save(...file), "aria-disabled": isOff || Boolean(mine.making) }, file[0])),
    h(`p.${mine.problem ? "bad" : "muted"}`, { role: "status" }, mine.making ? t("Making the file…") : mine.problem));
}

export function downloadCard(batch) {
  const [files, hasColumns] = [sentFiles.get(batch.id), Boolean(param("columns"))];
  const stem = stemOf(nameOf(batch)).slice(0, 100);
  const options = hasColumns && files ? { form: formOf({ file: files }) } : {};
  const formats = [["Excel", "xlsx"], ["CSV", "csv"], ["JSON Lines", "jsonl"]];
  const take = (chosen) => (sentFiles.set(batch.id, chosen), (latest = {}), redraw());
  const onchange = ({ target }) => change({ columns: target.checked }, { replace: true });
  return card(t("Download"), null,
    downloadButtons(batch.id,
      formats.map(([label, suffix]) => [label, `batches/${batch.id}/results.${suffix}`, `${stem}-results.${suffix}`, options]),
      !ended(batch) || (hasColumns && !files)),
    batch.state !== "finished" && h("p.muted", t("The file will hold the results so far.")),
    !wordsOf(batch.kind).hasNoColumns && h("label.tick", h("input", { type: "checkbox", checked: hasColumns, onchange }), t("With the original columns")),
    hasColumns && [
      h("p.muted", files
        ? t("They are taken from {name}.", { name: files.map((file) => file.name).join(", ") })
        : t("The server keeps no copy of your file, so choose it once more.")),
      filePicker(files ? t("Choose another file") : t("Choose the original file"), take),
    ]);
}
