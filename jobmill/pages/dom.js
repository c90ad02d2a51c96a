// Describing the page, and changing only what differs. Text only ever becomes text nodes.

const SVG_TAGS = new Set(["svg", "path", "rect", "line", "circle"]);
const drawn = new WeakMap();

class Tag {}

// h("td.figure", {title: "…"}, children…). Children that are null, false or "" are left out.
// An element keeps its `key` for life. With `mount`, that function fills it, once.
export function h(selector, ...children) {
  const [name, ...classes] = selector.split(".");
  const { key, mount, ...attributes } = children[0]?.constructor === Object ? children.shift() : {};
  attributes.class = classes.join(" ").trim() || null;
  return Object.assign(new Tag(), { name, key, mount, attributes, children });
}

// For an element that holds the focus in another's stead, the ids that led to that other.
const standsFor = new WeakMap();

// The focus is never lost. If its element goes, the nearest one around it holds it until it is back.
export function show(parent, ...children) {
  const root = parent.getRootNode();
  const focused = parent.contains(root.activeElement ?? null) && root.activeElement;
  const trail = focused && (standsFor.get(focused) ?? trailTo(focused, parent));
  patchChildren(parent, children);
  if (!focused || (root.activeElement && root.activeElement !== document.body && root.activeElement !== focused)) return;
  // Moving an element among its siblings takes its focus away too.
  if (focused.isConnected && !standsFor.has(focused)) return root.activeElement === focused || focused.focus({ preventScroll: true });
  const found = [parent];
  for (const id of trail) found.push([...(found.at(-1)?.children ?? [])].find((child) => drawn.get(child)?.id === id));
  for (const element of found.filter(Boolean).toReversed()) {
    if (element.tabIndex < 0) element.tabIndex = -1;
    element.focus({ preventScroll: true });
    if (root.activeElement !== element) continue;
    if (element !== found.at(-1)) {
      standsFor.set(element, trail);
      element.onblur = () => standsFor.delete(element);
    }
    return;
  }
}

const trailTo = (element, parent) => (element === parent ? [] : [...trailTo(element.parentNode, parent), drawn.get(element)?.id]);

// Without a key, a child is known by its place in the description, absent ones included.
function* identified(children, path = "") {
  for (const [place, child] of children.entries()) {
    if (Array.isArray(child)) yield* identified(child, `${path}${place}.`);
    else if (child instanceof Tag) yield [`${path}${child.name} ${child.key === undefined ? place : `=${child.key}`}`, child];
    else if (child || child === 0) yield [`${path}${place}`, String(child)];
  }
}

function patchChildren(parent, children) {
  const wanted = new Map();
  for (let [id, child] of identified(children)) {
    while (wanted.has(id)) id += "+";
    wanted.set(id, child);
  }
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const id = drawn.get(node)?.id;
    if (wanted.has(id)) kept.set(id, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const [id, child] of wanted) {
    const node = kept.get(id) ?? create(child);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    if (child instanceof Tag) patch(node, drawn.get(node)?.attributes, child);
    else if (node.data !== child) node.data = child;
    drawn.set(node, { id, attributes: child.attributes });
  }
}

function create(child) {
  if (!(child instanceof Tag)) return document.createTextNode(child);
  return SVG_TAGS.has(child.name)
    ? document.createElementNS("http://www.w3.org/2000/svg", child.name)
    : document.createElement(child.name);
}

function patch(element, before, { attributes, children, mount }) {
  if (!mount) patchChildren(element, children);
  // A menu's chosen option may come later than its value.
  const isIdleMenu = element.localName === "select" && element !== document.activeElement;
  for (const name of Object.keys({ ...before, ...attributes })) {
    const value = attributes[name];
    // A handler that happened to return false would cancel its event, and with it a link.
    if (name.startsWith("on")) element[name] = value ? (event) => void value(event) : null;
    else if (name === "style") Object.assign(element.style, value); // The policy forbids the attribute.
    else if (name === "checked") element.checked = Boolean(value);
    else if (value === before?.[name] && !(name === "value" && isIdleMenu)) continue; // What is being typed stays.
    // An option needs the attribute, or its value would follow its text into another language.
    else if (name === "value" && element.localName !== "option") element.value === value || (element.value = value ?? "");
    else if (value === false || value == null) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
  if (!before) mount?.(element);
}

let drawPage = () => {};
let isDue = false;

export function onRedraw(draw) {
  drawPage = draw;
}

export function redraw() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    drawPage();
  });
}
