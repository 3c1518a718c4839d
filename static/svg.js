// What the figures that are drawn as SVG share.
export function element(name, attributes, text) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  if (text !== undefined) made.textContent = text;
  return made;
}

/** One of a figure's drawings, under its name. */
export function panel(name, svg) {
  const made = Object.assign(document.createElement("div"), { className: "graph" });
  if (name) made.append(Object.assign(document.createElement("p"), { className: "muted", textContent: name }));
  made.append(svg);
  return made;
}
