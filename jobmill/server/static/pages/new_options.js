// The choices beside an upload. Each lives in the address, under its name in the server's form.

import { change, param, params } from "../address.js";
import { h } from "../dom.js";
import { field, tick } from "../forms.js";
import { controls } from "../messages.js";
import { badge, card, empty, select, typed } from "../parts.js";
import { language, t } from "../words.js";

const LANGUAGES = {
  English: "en", Korean: "ko", Japanese: "ja", Chinese: "zh", Spanish: "es", French: "fr", German: "de",
  Portuguese: "pt", Italian: "it", Vietnamese: "vi", Thai: "th", Indonesian: "id",
};
const ENCODINGS = ["utf-8", "cp949", "cp1252", "shift_jis", "gb18030", "big5", "utf-16"];
const MOST_FIELDS = 20;

export const set = (changes) => change(changes, { replace: true });

export { field, tick };

// What applies where the address says nothing, such as a series' settings. Each is a list of texts.
let inherited = {};
export const inherit = (values) => (inherited = values);
// An empty part of a form counts as absent, so a blank is what clears an inherited value.
const BLANK = " ";
const chosen = (name) => (param(name) ? params(name) : inherited[name] ?? []).filter((text) => text !== BLANK);
const choose = (name, texts) => ({ [name]: String(texts) === String(inherited[name] ?? "") ? null : String(texts) ? texts : BLANK });

export function choice(label, name, options, ...clears) {
  const usual = String(inherited[name] ?? "");
  const isListed = options.some((option) => option?.[0] === usual);
  return field(label, select(label, String(chosen(name)), [...options, !isListed && [usual, inherited[name].join(", ")]],
    (value) => set(Object.assign(choose(name, [value]), ...clears.map((other) => choose(other, []))))));
}

export const automatic = (column) => (column ? t("{column} (found)", { column }) : t("Automatic"));
const folded = (label, ...names) => h("summary", label, " ", names.some((name) => chosen(name).length) && badge("busy", t("In use")));

const toggle = (label, hint, name) => tick(label, hint, String(chosen(name)) === "true",
  ({ target }) => set({ [name]: target.checked !== Boolean(inherited[name]) && String(target.checked) }));

export function columnsCard(columns) {
  const names = controls();
  const each = columns.map(({ name }) => [name, name]);
  const texts = chosen("text_column").length ? chosen("text_column") : columns.filter((c) => c.is_text).map((c) => c.name);
  const flip = (name) => set(choose("text_column", texts.includes(name) ? texts.filter((one) => one !== name) : [...texts, name]));
  const id = columns.find((column) => column.is_id)?.name;
  return card(t("Columns"), null,
    columns.length ? [
      h("fieldset", h("legend", names["text-column"]),
        h("div.columns", columns.map(({ name, example }) => tick(name, example, texts.includes(name), () => flip(name))))),
      h("div.fields",
        choice(names["id-column"], "id_column", [["", automatic(!chosen("id_column").length && id)], ...each], "group_by"),
        choice(names["group-by"], "group_by", [["", t("Each row is a ticket")], ...each], "reply_column", "id_column")),
    ] : empty(t("No columns to choose from.")),
    h("details", folded(t("More ways to read it"), "reply_column", "encoding", "include_notes"),
      h("div.fields",
        choice(names["reply-column"], "reply_column",
          [["", t("Don't join")], ...each, /\.(eml|mbox|zip)/.test(param("file")) && ["in-reply-to", "in-reply-to"]], "group_by"),
        choice(names.encoding, "encoding", [["", t("Automatic")], ...ENCODINGS.map((name) => [name, name.toUpperCase()])])),
      toggle(names["include-notes"], t("Notes that the customer can't see are left out unless you tick this."), "include_notes")));
}

export function outputCard(preview, makers, maker) {
  const languages = new Intl.DisplayNames(language, { type: "language" });
  const radio = ({ name, label, hint }) => tick(label, hint, name === maker.name, () => set({ make: name }), { type: "radio", name: "make" });
  return card(t("What to make"), null,
    h("div.fields", { role: "radiogroup", "aria-label": t("What to make") }, makers.map(radio)),
    maker.controls?.(preview),
    h("div.fields",
      choice(t("Language"), "language", [
        ["", maker.name ? t("Automatic") : t("Each ticket's own")],
        ...Object.entries(LANGUAGES).map(([name, code]) => [name, languages.of(code)])]),
      choice(t("Fields"), "fields", [["", t("None")], ["triage", t("Sentiment, urgency, resolved")], ["own", t("My own…")]])),
    param("fields") === "own" && ownFields(),
    toggle(t("Mask personal data"), t("Emails, phone, card and resident numbers never reach the model."), "redact"),
    h("details", folded(t("Your own instructions"), "prompt"),
      h("textarea", { rows: 3, value: String(chosen("prompt")), "aria-label": t("Your own instructions"), ...typed((text) => set(choose("prompt", [text]))) })));
}

// Each of one's own fields is "type:choices:name" in the address, with its choices escaped.
function fieldRows() {
  const rows = params("field").map((text) => {
    const [, type = "choice", choices = "", name = ""] = /^(\w+):([^:]*):(.*)$/s.exec(text) ?? [];
    return { type, choices: choices.replaceAll("%3A", ":"), name };
  });
  return rows.length ? rows : [{ type: "choice", choices: "", name: "" }];
}

const listed = (choices) => choices.split(/[,，、]/).map((one) => one.trim()).filter(Boolean);
const isWhole = ({ name, type, choices }) => name.trim() && (type !== "choice" || listed(choices).length > 0);

export function chosenFields() {
  if (param("fields") !== "own") return param("fields") === BLANK ? "{}" : param("fields");
  const defined = fieldRows().filter(isWhole).map(({ name, type, choices }) =>
    [name.trim(), type === "choice" ? listed(choices) : { type: [type, "null"] }]);
  return defined.length > 0 && JSON.stringify(Object.fromEntries(defined));
}

function ownFields() {
  const rows = fieldRows();
  const save = (all) => set({ field: all.map(({ type, choices, name }) => `${type}:${choices.replaceAll(":", "%3A")}:${name}`) });
  const types = [["choice", t("One of a list")], ["boolean", t("Yes or no")], ["number", t("A number")], ["date", t("A date")], ["text", t("Text")]];
  return h("div.own-fields",
    rows.map((row, place) => {
      const edit = (changes) => save(fieldRows().with(place, { ...fieldRows()[place], ...changes }));
      const input = (name, label) => h(`input.${name}`, {
        value: row[name], placeholder: label, "aria-label": label, ...typed((text) => edit({ [name]: text })),
      });
      return h("div",
        input("name", t("Field name")),
        select(t("Type"), row.type, types, (type) => edit({ type })),
        h("button", { onclick: () => save(rows.toSpliced(place, 1)) }, t("Remove")),
        row.type === "choice" && input("choices", t("Choices, with commas between")));
    }),
    h("small", t("A field counts once it has a name and its choices.")),
    rows.length < MOST_FIELDS && h("button.link", { onclick: () => save([...fieldRows(), { type: "choice", choices: "", name: "" }]) }, t("Add a field")));
}

export function budgetField(remark) {
  const input = { value: param("budget"), inputmode: "decimal", placeholder: t("No limit"), oninput: ({ target }) => set({ budget: target.value }) };
  return field(controls().budget, h("input", input), remark ? h("span.warn", remark) : t("In US dollars. It pauses before it would cost more."));
}
