// A chart with a column for each day, week or month.

import { h } from "../dom.js";

const MOST_FIGURES = 12;

// Each column is {label, amount, href}. Among many columns, only the highest shows its figure.
export function columnChart(columns, format) {
  const peak = columns.reduce((a, b) => (b.amount > a.amount ? b : a));
  const draw = (column) => {
    const { label, amount, href } = column;
    const said = `${label}: ${format(amount)}`;
    const shown = amount > 0 && h("span", { style: { height: `${(100 * amount) / peak.amount}%` } },
      (column === peak || columns.length <= MOST_FIGURES) && h("small", format(amount)));
    return h(href ? "a" : "div", { key: label, href, role: !href && "img", title: said, "aria-label": said }, shown);
  };
  return h("div.over-time",
    h("div", columns.map(draw)),
    h("p", { "aria-hidden": true }, h("small", columns[0].label), h("small", columns.at(-1).label)));
}

// A calendar day, such as "2026-03-16", so many days or months on.
export function shifted(day, { days = 0, months = 0 }) {
  const date = new Date(day);
  date.setUTCMonth(date.getUTCMonth() + months, date.getUTCDate() + days);
  return date.toISOString().slice(0, 10);
}
