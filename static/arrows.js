// Draws true and predicted vectors along an orbit, and animates one pair around it.
// The data's shape is defined in evaluation/results.py.
import { element, panel } from "./svg.js";

const RADIUS = 66;
const LENGTH = 44;
const SECONDS = 8;

export function drawArrows({ name, path, true: truths, predicted }) {
  const scale = RADIUS / Math.max(...path.map((point) => Math.hypot(...point)));
  const points = path.map(([x, y]) => [x * scale, -y * scale]);
  const arrow = ([x, y], [dx, dy]) => {
    const [angle, tip] = [Math.atan2(-dy, dx), [x + LENGTH * dx, y - LENGTH * dy]];
    const [left, right] = [-0.45, 0.45].map((turn) => [tip[0] - 6 * Math.cos(angle + turn), tip[1] - 6 * Math.sin(angle + turn)]);
    return `M${x} ${y}L${tip}M${left}L${tip}L${right}`;
  };
  const edge = RADIUS + LENGTH / 2;
  const svg = element("svg", { class: "arrows", viewBox: [-edge, -edge, 2 * edge, 2 * edge].join(" "), width: 2.6 * edge });
  svg.append(element("circle", { class: "sun", r: 6 }));
  const moves = !matchMedia("(prefers-reduced-motion: reduce)").matches;
  const add = (name, attributes, attribute, frames) => {
    const shape = svg.appendChild(element(name, { ...attributes, [attribute]: frames[0] }));
    if (moves) shape.append(element("animate", { attributeName: attribute, values: frames.join(";"), dur: `${SECONDS}s`, repeatCount: "indefinite" }));
  };
  for (const [kind, vectors] of [["true", truths], ["predicted", predicted]]) {
    const frames = points.map((point, at) => arrow(point, vectors[at]));
    svg.append(element("path", { class: `${kind} all`, d: frames.join("") }));
    add("path", { class: kind }, "d", frames);
  }
  add("path", { class: "planet" }, "d", points.map((point) => `M${point}h0.01`));
  return panel(name, svg);
}
