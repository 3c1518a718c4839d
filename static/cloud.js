// Draws a cloud of coloured points, such as beliefs. The data's shape is defined in evaluation/results.py.
import { element, panel } from "./svg.js";

const SCALE = 0.28;
const MARGIN = 26;
const LABEL_GAP = 14;
const FRAME = 500;

export function drawCloud({ name, corners, groups }) {
  const place = (x, y) => [+(x * SCALE).toFixed(1), +(-y * SCALE).toFixed(1)];
  const edge = FRAME * SCALE;
  const svg = element("svg", { viewBox: [-edge - MARGIN, -edge, 2 * (edge + MARGIN), 2 * edge].join(" "), width: 2 * (edge + MARGIN) });
  if (corners.length) svg.appendChild(element("g", { opacity: 0.5 })).append(element("path", { d: `M${corners.map(({ x, y }) => place(x, y)).join("L")}Z` }));
  const count = groups.reduce((sum, { x }) => sum + x.length, 0);
  for (const { colour, x, y } of groups) {
    // One path of dots for each colour is far quicker to draw than a circle for each point.
    const dots = svg.appendChild(element("path", { d: x.map((_, at) => `M${place(x[at], y[at])}h0.01`).join("") }));
    Object.assign(dots.style, { stroke: `rgb(${colour.map(Number)})`, strokeWidth: count > 1500 ? 1.6 : 3.5, strokeLinecap: "round" });
  }
  for (const { label, x, y } of corners) {
    const [[left, top], outwards] = [place(x, y), LABEL_GAP / (Math.hypot(x, y) || 1)];
    svg.append(element("text", { x: left + x * outwards * (1 + label.length / 6), y: top - y * outwards }, label));
  }
  return panel(name, svg);
}
