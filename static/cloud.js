// Draws a cloud of coloured points, such as beliefs. The data's shape is defined in evaluation/results.py.
import { element, panel } from "./svg.js";

const SCALE = 0.5;
const FRAME = 500;
const LABEL_GAP = 14;
const BELOW_CORNERS = 100;
const DENSE = 1500;

export function drawCloud({ name, corners, groups }) {
  const place = (x, y) => [x * SCALE, -y * SCALE];
  const heights = groups.flatMap(({ y }) => y);
  const bottom = Math.min(...heights, corners.length ? Math.min(...corners.map(({ y }) => y)) - BELOW_CORNERS : -FRAME);
  const width = 2 * (FRAME * SCALE + LABEL_GAP);
  const svg = element("svg", { viewBox: [-width / 2, -FRAME * SCALE, width, (FRAME - bottom) * SCALE].join(" "), width });
  if (corners.length) svg.appendChild(element("g", { opacity: 0.4 })).append(element("path", { d: `M${corners.map(({ x, y }) => place(x, y)).join("L")}Z` }));
  for (const { colour, x, y } of groups) {
    // One path of dots for each colour is far quicker to draw than a circle for each point.
    const dots = svg.appendChild(element("path", { d: x.map((_, at) => `M${place(x[at], y[at])}h0.01`).join("") }));
    Object.assign(dots.style, { stroke: `rgb(${colour.map(Number)})`, strokeWidth: heights.length > DENSE ? 2 : 5, strokeLinecap: "round" });
  }
  for (const { label, x, y } of corners) {
    const [[left, top], outwards] = [place(x, y), LABEL_GAP / (Math.hypot(x, y) || 1)];
    svg.append(element("text", { x: left + x * outwards * (1 + label.length / 6), y: top - y * outwards }, label));
  }
  return panel(name, svg);
}
