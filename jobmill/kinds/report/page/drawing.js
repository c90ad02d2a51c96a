// What the pages of a series share: keeping up with it, and drawing what view.html has made of it.

import { change, link, params } from "../address.js";
import { get, maySubmit } from "../api.js";
import { SLOWLY, use } from "../data.js";
import { h } from "../dom.js";

// Like `live`, but it is read again only once the series has changed. While a job is at work on the
// series, what was read before stays, since half of an export's tickets would look like a fall.
export function current(path, query) {
  return use(path, query, async ({ signal, previous }) => {
    const [was, state] = [previous?.state, await get("series/state", { series: query.series }, { signal })];
    const isSame = was?.corrections === state.corrections && (state.is_busy || (!was.is_busy && was.counts === state.counts));
    return isSame ? previous : { ...(await get(path, query, { signal })), state };
  }, SLOWLY);
}

// `hrefOf` gives a topic's address, if it has one. What is unfolded is in the address too.
export function drawn(elements, hrefOf) {
  const unfolded = params("unfold");
  function draw(element) {
    if (typeof element === "string") return element;
    const [tag, { class: classes = "", style, id, ...attributes }, ...children] = element;
    const selector = [tag, ...classes.split(" ")].join(".");
    if (style) attributes.style = Object.fromEntries([style.split(": ")]);
    if (attributes.href?.startsWith("#")) Object.assign(attributes, { key: attributes.href, href: hrefOf(attributes.href.slice(1)) });
    if (tag !== "details") return h(selector, attributes, children.map(draw));
    const open = unfolded.includes(id);
    const [name, own, ...label] = children.find(([name]) => name === "summary");
    const onclick = (event) => (event.preventDefault(), change({ unfold: open ? unfolded.filter((one) => one !== id) : [...unfolded, id] }, { replace: true }));
    return h(selector, { ...attributes, key: id, open },
      draw([name, { ...own, onclick }, ...label]), open && children.filter(([name]) => name !== "summary").map(draw));
  }
  return elements.map(draw);
}

export const newReport = (label, options) => maySubmit() && h("a.button.primary", { href: link("new", null, { make: "report", ...options }) }, label);

export function ticketLink(id, url) {
  return /^https?:/.test(url) ? h("a", { href: url.replaceAll("{id}", encodeURIComponent(id)), rel: "noreferrer" }, id) : id;
}
