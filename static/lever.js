// Draws a lever, tilted by the true probability that it tips left, above bars of the true and
// predicted probabilities. The data's shape is defined in evaluation/results.py.
import { element, panel } from "./svg.js";

const UNIT = 30;
const REACH = 7.6;
const MAX_TILT = 7;
const BAR = 240;

export function drawLever({ objects, latent, true: truth, predicted, tolerance }) {
  const svg = element("svg", { class: "lever" });
  const beam = element("g", { transform: `rotate(${(1 - 2 * truth) * MAX_TILT})` });
  svg.append(element("polygon", { points: "0,2 -16,32 16,32" }), beam);
  const signs = (side) => ({ L: [-1], R: [1] })[side] ?? [-1, 1];
  const step = (latent[1][0] - latent[0][0]) * UNIT;
  for (const sign of signs(objects.at(-1).side)) {
    for (const [distance, share] of latent) {
      beam.append(element("rect", { class: "latent", x: sign * distance * UNIT - step / 2, y: 3, width: step, height: 9, opacity: 0.8 * share }));
    }
  }
  beam.append(element("path", { class: "beam", d: `M${-REACH * UNIT} 0H${REACH * UNIT}` }));
  for (const mark of [-5, -4, -3, -2, -1, 1, 2, 3, 4, 5]) beam.append(element("text", { class: "small", x: mark * UNIT, y: 22 }, Math.abs(mark)));

  const likeliest = latent.reduce((best, entry) => (entry[1] > best[1] ? entry : best))[0];
  const stacked = [];
  for (const [index, { mass, distance, side }] of objects.entries()) {
    for (const sign of signs(side)) {
      const size = 18 + 6 * Math.sqrt(mass ?? 3);
      const x = sign * UNIT * (distance ?? (index === objects.length - 1 ? likeliest : 3));
      const bottom = Math.min(-3, ...stacked.filter((other) => Math.abs(other.x - x) < (other.size + size) / 2).map(({ top }) => top - 1));
      stacked.push({ x, size, top: bottom - size });
      const shape = { class: `weight ${distance && side ? "" : "unsure"}`, x: x - size / 2, y: bottom - size, width: size, height: size, rx: 4 };
      beam.append(element("rect", shape), element("text", { x, y: bottom - size / 2 }, mass ?? "?"));
    }
  }

  const bars = Object.entries({ true: truth, predicted }).filter(([, probability]) => probability !== null);
  for (const [row, [name, probability]] of bars.entries()) {
    const [x, y] = [-BAR / 2, 66 + 22 * row];
    svg.append(
      element("text", { class: "small", x: x - 48, y: y + 5 }, `${name} p(L)`),
      element("rect", { class: "track", x, y, width: BAR, height: 10, rx: 5 }),
      element("rect", { class: name, x, y, width: BAR * probability, height: 10, rx: 5 }),
      element("text", { x: BAR / 2 + 30, y: y + 5 }, `${(100 * probability).toFixed(1)}%`),
    );
  }
  if (tolerance) {
    const [low, high] = [Math.max(0, truth - tolerance), Math.min(1, truth + tolerance)];
    svg.append(element("rect", { class: "allowed", x: BAR * (low - 0.5), y: 61, width: BAR * (high - low), height: 22 * bars.length - 2, rx: 4 }));
  }
  const [edge, top] = [REACH * UNIT + 10, Math.min(...stacked.map((entry) => entry.top)) - 30];
  svg.setAttribute("viewBox", [-edge, top, 2 * edge, 66 + 22 * bars.length - top].join(" "));
  svg.setAttribute("width", 2 * edge);
  return panel("", svg);
}
