// The one way to do a form: it keeps what was entered, and says what is wrong where it is wrong.

import { say } from "./actions.js";
import { refresh } from "./data.js";
import { h, redraw } from "./dom.js";
import { explainRefusal } from "./messages.js";
import { readDollars, t } from "./words.js";

// With `field`, it is shown under the field of that name.
export class Mistake extends Error {
  constructor(message, field) {
    super(message);
    this.field = field;
  }
}

export const field = (label, control, hint) => h("label.field", h("span", label), control, hint && h("small", hint));

export function tick(label, hint, checked, onchange, attributes = { type: "checkbox" }) {
  return h("label.tick", h("input", { ...attributes, checked, onchange }), h("span", h("span.name", label), hint && h("small", hint)));
}

// For `form`. `readDollars` gives the amount of its text.
export const budgetField = (own) => ({
  name: "budget", label: t("Budget"), inputmode: "decimal", placeholder: t("No limit"), hint: t("In US dollars. It pauses before it would cost more."),
  check: (text) => Number.isNaN(readDollars(text)) && t("Write an amount in dollars, such as 5 or $12.50."),
  ...own,
});

const drafts = new Map();

export const discard = (id) => drafts.delete(id);

addEventListener("popstate", () => drafts.forEach((draft) => (draft.problem = null)));

const isField = (item) => item.constructor === Object;

// `fields` is a list, or makes one from the values. A field is {name, label, value, hint, type,
// options, required, check, wide, ...attributes}, and anything else in the list is drawn as it is.
// The function's second argument says that the values are final, so that it can ask the server about them.
// Only edits are kept, under `id`, and `run` gets only the fields that show. A text that it gives is shown.
export function form(id, { fields, submit, run, style = "primary", tools }) {
  if (!drafts.has(id)) drafts.set(id, { edits: new Map() });
  const draft = drafts.get(id);
  const valueOf = ({ name, value, type, options }) => {
    const given = [draft.edits.get(name), value].filter((one) => one != null);
    if (type === "checkbox") return Boolean(given[0]);
    const listed = options?.filter(Boolean).map(([one]) => String(one));
    return given.map(String).find((one) => !listed || listed.includes(one)) ?? listed?.[0] ?? "";
  };
  const valuesOf = (items) => new Map(items.filter(isField).map((one) => [one.name, valueOf(one)]));
  const itemsFor = (values, isFinal) => [typeof fields === "function" ? fields(new Proxy({}, { get: (_, name) => values.get(name) ?? "" }), isFinal) : fields]
    .flat(Infinity).filter(Boolean);
  // Which fields there are, and what they start with, may depend on the others, up to three deep.
  const items = itemsFor([1, 2, 3].reduce((values) => valuesOf(itemsFor(values, false)), draft.edits), true);

  async function onsubmit(event) {
    event.preventDefault();
    if (draft.isRunning) return;
    const { elements } = event.target;
    const values = Object.fromEntries([...valuesOf(items)].map(([name, value]) => [name, value.trim?.() ?? value]));
    Object.assign(draft, { isRunning: true, problem: null });
    redraw();
    try {
      for (const one of items.filter(isField)) check(one, values[one.name], elements.namedItem(one.name));
      const outcome = await run(values);
      if (typeof outcome === "string") say(outcome);
      await refresh();
      discard(id);
    } catch (error) {
      draft.problem = error instanceof Mistake ? error : new Mistake(explainRefusal(error));
      if (error.field) elements.namedItem(error.field)?.focus();
    }
    draft.isRunning = false;
    redraw();
  }

  function edit(name, value) {
    draft.edits.set(name, value);
    draft.problem = null;
    redraw();
  }

  const { problem } = draft;
  const isPlaced = items.some((item) => isField(item) && item.name === problem?.field);
  return h("form.form", { key: id, onsubmit, novalidate: true },
    items.map((item) => (isField(item) ? control(item, valueOf(item), edit, problem?.field === item.name && problem.message) : item)),
    !isPlaced && h("p.bad", { role: "alert" }, problem?.message),
    h("div.tools.end", tools, h(`button.${style}`, { "aria-disabled": Boolean(draft.isRunning) }, submit)));
}

// The browser's own messages would be in the browser's language.
function check({ name, required, min, max, check: whyNot }, value, { validity }) {
  const problem = (validity.rangeUnderflow && t("The least is {n}.", { n: min }))
    || (validity.rangeOverflow && t("The most is {n}.", { n: max }))
    || (!validity.valid && !validity.valueMissing || validity.badInput ? t("This isn't in the form that is needed.") : null)
    || (required && !value && t("This is needed."))
    || (value !== "" && whyNot?.(value));
  if (problem) throw new Mistake(problem, name);
}

function control({ label, hint, type, options, wide, check: _, ...given }, value, edit, problem) {
  const { name } = given;
  const shared = { autocomplete: "off", ...given, value, "aria-invalid": Boolean(problem) && "true", oninput: ({ target }) => edit(name, target.value) };
  const input = () => (options ? h("select", shared, options.filter(Boolean).map(([value, text]) => h("option", { key: value, value }, text)))
    : type === "textarea" ? h("textarea", { rows: 3, ...shared }) : h("input", { type, ...shared }));
  return h(`div.${wide || ["checkbox", "textarea"].includes(type) ? "" : "narrow"}`, { key: name },
    type === "checkbox" ? tick(label, hint, value, ({ target }) => edit(name, target.checked), { ...given, type, value: null }) : field(label, input(), hint),
    problem && h("p.bad", { role: "alert" }, problem));
}
