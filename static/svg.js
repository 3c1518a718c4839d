// Helpers for the figures that are drawn as SVG.
export function element(name, attributes, text) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  if (text !== undefined) node.textContent = text;
  return node;
}

/** Tells the explorer that a place in a drawing was clicked. */
export const announcePick = (node, pick) => node.dispatchEvent(new CustomEvent("pick", { bubbles: true, detail: pick }));

/** Wraps one of a figure's drawings in a panel, with its name above it. */
export function panel(name, svg) {
  const node = Object.assign(document.createElement("div"), { className: "graph" });
  if (name) node.append(Object.assign(document.createElement("p"), { className: "muted", textContent: name }));
  node.append(svg);
  return node;
}
