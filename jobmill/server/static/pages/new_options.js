// The choices beside an upload. Each lives in the address, under its name in the server's form.

import { change, param, params } from "../address.js";
import { h } from "../dom.js";
import { field, tick } from "../forms.js";
import { controls } from "../messages.js";
import { badge, card, empty, folded, select, typed } from "../parts.js";
import { language, t } from "../words.js";

export const LANGUAGES = {
  English: "en", Korean: "ko", Japanese: "ja", Chinese: "zh", Spanish: "es", French: "fr", German: "de",
  Portuguese: "pt", Italian: "it", Vietnamese: "vi", Thai: "th", Indonesian: "id",
};
const ENCODINGS = ["utf-8", "cp949", "cp1252", "shift_jis", "gb18030", "big5", "utf-16"];
const MOST_FIELDS = 20;

export const set = (changes) => change(changes, { replace: true });

// What applies where the address says nothing, such as a series' settings. Each is a list of texts.
let inherited = {};
export const inherit = (values) => (inherited = values);
// An empty part of a form counts as absent, so a blank is what clears an inherited value.
const BLANK = " ";
const chosen = (name) => (param(name) ? params(name) : inherited[name] ?? []).filter((text) => text !== BLANK);
const choose = (name, texts) => ({ [name]: String(texts) === String(inherited[name] ?? "") ? null : String(texts) ? texts : BLANK });

export function choice(label, name, options, ...clears) {
  // Whatever applies is on show, even if the options lack it.
  const unlisted = [inherited[name] ?? [], chosen(name)].filter((texts) => texts.length && !options.some((option) => option?.[0] === String(texts)));
  return field(label, select(label, String(chosen(name)), [...options, ...new Map(unlisted.map((texts) => [String(texts), texts.join(", ")]))],
    (value) => set(Object.assign(choose(name, [value]), ...clears.map((other) => choose(other, []))))));
}

export const automatic = (column) => (column ? t("{column} (found)", { column }) : t("Automatic"));
const inUse = (label, ...names) => [label, " ", names.some((name) => chosen(name).length) && badge("busy", t("In use"))];

const toggle = (label, hint, name) => tick(label, hint, String(chosen(name)) === "true",
  ({ target }) => set({ [name]: target.checked !== Boolean(inherited[name]) && String(target.checked) }));

export const hasNoText = () => param("text_column") === BLANK;

export function columnsCard(columns) {
  const names = controls();
  const each = columns.map(({ name }) => [name, name]);
  const texts = chosen("text_column").length || hasNoText() ? chosen("text_column") : columns.filter((c) => c.is_text).map((c) => c.name);
  const absent = texts.filter((text) => !columns.some(({ name }) => name === text)).map((name) => ({ name, example: t("Not in this file") }));
  function flip(name) {
    const now = texts.includes(name) ? texts.filter((one) => one !== name) : [...texts, name];
    set(now.length ? choose("text_column", now) : { text_column: BLANK });
  }
  const id = columns.find((column) => column.is_id)?.name;
  return card(t("Columns"), null,
    columns.length ? [
      h("fieldset", h("legend", names["text-column"]),
        h("div.columns", [...columns, ...absent].map(({ name, example }) => tick(name, example, texts.includes(name), () => flip(name))))),
      h("div.fields",
        choice(names["id-column"], "id_column", [["", automatic(!chosen("id_column").length && id)], ...each], "group_by"),
        choice(names["group-by"], "group_by", [["", t("Each row is a ticket")], ...each], "reply_column", "id_column")),
    ] : empty(t("No columns to choose from.")),
    folded("reading", inUse(t("More ways to read it"), "reply_column", "encoding", "include_notes"),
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
    folded("prompt", inUse(t("Your own instructions"), "prompt"),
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
const isBlank = ({ name, type, choices }) => !name.trim() && (type !== "choice" || !choices.trim());
const hasTwins = (texts) => new Set(texts.map((text) => text.trim().normalize("NFKC").toLowerCase())).size < texts.length;

function mistakeIn(row, place, rows) {
  const choices = listed(row.choices);
  if (isBlank(row)) return null;
  if (!row.name.trim()) return t("Give this field a name.");
  if (rows.slice(0, place).some(({ name }) => hasTwins([name, row.name]))) return t("Another field has this name.");
  if (row.type !== "choice") return null;
  return choices.length < 2 ? t("Give two choices or more, with commas between.") : hasTwins(choices) && t("One of the choices is there twice.");
}

export function mistakeInChoices() {
  if (hasNoText()) return t("Tick at least one column of text.");
  return param("fields") === "own" && fieldRows().some(mistakeIn) && t("One of your fields needs correcting.");
}

export function chosenFields() {
  if (param("fields") !== "own") return param("fields") === BLANK ? "{}" : param("fields");
  const defined = fieldRows().filter((row, place, rows) => !isBlank(row) && !mistakeIn(row, place, rows)).map(({ name, type, choices }) =>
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
        value: row[name], placeholder: label, "aria-label": label, maxlength: name === "name" && 64, ...typed((text) => edit({ [name]: text })),
      });
      return h("div",
        input("name", t("Field name")),
        select(t("Type"), row.type, types, (type) => edit({ type })),
        h("button", { onclick: () => save(fieldRows().toSpliced(place, 1)) }, t("Remove")),
        row.type === "choice" && input("choices", t("Choices, with commas between")),
        h("p.bad", { role: "status" }, mistakeIn(row, place, rows)));
    }),
    rows.length < MOST_FIELDS && h("button.link", { onclick: () => save([...fieldRows(), { type: "choice", choices: "", name: "" }]) }, t("Add a field")));
}

export function budgetField(remark) {
  const input = { value: param("budget"), inputmode: "decimal", placeholder: t("No limit"), oninput: ({ target }) => set({ budget: target.value }) };
  return field(controls().budget, h("input", input), remark ? h("span.warn", remark) : t("In US dollars. It pauses before it would cost more."));
}
