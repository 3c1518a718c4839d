// Draws a state graph as SVG. The data's shape is defined in evaluation/results.py.
import { element, panel } from "./svg.js";

const UNIT = 130;
const RADIUS = 21;
const BEND = 0.24;
const RINGS = { probe: RADIUS + 5, set: RADIUS + 10 };
const LOOP = 62;
const CHARACTER = 7.5;

const tone = (marked, wrong) => (wrong ? "wrong" : marked ? "marked" : "");
const towards = ([x, y], angle, length) => [x + length * Math.cos(angle), y + length * Math.sin(angle)];
const bearing = ([x, y], [toX, toY]) => Math.atan2(toY - y, toX - x);
const angleBetween = (a, b) => Math.abs(Math.atan2(Math.sin(a - b), Math.cos(a - b)));

/** Returns the direction furthest from those in `taken`, and adds it to them. Ties go to `wanted`. */
function claimDirection(taken, wanted) {
  const room = (angle) => Math.min(Math.PI / 2, ...taken.map((other) => angleBetween(angle, other))) - angleBetween(angle, wanted) / 100;
  const options = Array.from({ length: 16 }, (_, step) => (step * Math.PI) / 8);
  taken.push(options.reduce((best, angle) => (room(angle) > room(best) ? angle : best)));
  return taken.at(-1);
}

/** Returns a label's position, far enough along `angle` for its text to clear the point. */
const beside = (point, angle, text) => towards(point, angle, 11 + (Math.abs(Math.cos(angle)) * CHARACTER * (text.length - 1)) / 2);

function link(from, to, isBent) {
  const normal = bearing(from, to) - Math.PI / 2;
  const middle = [(from[0] + to[0]) / 2, (from[1] + to[1]) / 2];
  const bend = isBent ? BEND * Math.hypot(to[0] - from[0], to[1] - from[1]) : 0;
  const control = towards(middle, normal, bend);
  const [start, tip] = [from, to].map((end) => towards(end, bearing(end, control), RADIUS));
  return { path: `M${start}Q${control} ${tip}`, tip, behind: control, at: towards(middle, normal, bend * 0.6) };
}

function loop(centre, angle, label) {
  const [start, tip] = [-0.4, 0.4].map((turn) => towards(centre, angle + turn, RADIUS));
  const [first, behind] = [-0.5, 0.5].map((turn) => towards(centre, angle + turn, LOOP));
  return { path: `M${start}C${first} ${behind} ${tip}`, tip, behind, at: beside(towards(centre, angle, LOOP * 0.74), angle, label) };
}

function crossesNode(from, to, centres) {
  return centres.some((centre) => {
    const detour = [from, to].reduce((sum, end) => sum + Math.hypot(end[0] - centre[0], end[1] - centre[1]), 0);
    return centre !== from && centre !== to && detour - Math.hypot(to[0] - from[0], to[1] - from[1]) < RADIUS / 3;
  });
}

export function drawGraph({ name, nodes, edges, marks = [] }) {
  const centres = nodes.map(({ x, y }) => [x * UNIT, y * UNIT]);
  const pairs = new Set(edges.map(({ source, target }) => `${source} ${target}`));
  const taken = nodes.map(() => []);
  for (const { source, target } of edges.filter(({ source, target }) => source !== target)) {
    taken[source].push(bearing(centres[source], centres[target]));
    taken[target].push(bearing(centres[target], centres[source]));
  }
  const arrows = edges.map(({ source, target, label, marked, wrong }) => {
    const [from, to] = [centres[source], centres[target]];
    const isBent = pairs.has(`${target} ${source}`) || crossesNode(from, to, centres);
    const shape = source === target ? loop(from, claimDirection(taken[source], -Math.PI / 2), label) : link(from, to, isBent);
    return { ...shape, label, marked, wrong };
  });
  for (const [index, centre] of centres.entries()) {
    if (!nodes[index].start) continue;
    const angle = claimDirection(taken[index], Math.PI);
    const [at, tip] = [RADIUS + 26, RADIUS].map((length) => towards(centre, angle, length));
    arrows.push({ path: `M${at}L${tip}`, tip, behind: at, at, label: "" });
  }

  const margin = RADIUS + 13;
  const extents = [
    ...centres.map(([x, y]) => [x, y, margin, margin]),
    ...arrows.map(({ at, label }) => [...at, 6 + (CHARACTER * label.length) / 2, 12]),
  ];
  const [left, top] = [0, 1].map((axis) => Math.min(...extents.map((box) => box[axis] - box[axis + 2])));
  const [right, bottom] = [0, 1].map((axis) => Math.max(...extents.map((box) => box[axis] + box[axis + 2])));
  const svg = element("svg", { viewBox: [left, top, right - left, bottom - top].join(" "), width: right - left });
  for (const { path, tip, behind, at, label, marked, wrong } of arrows) {
    const barbs = [-0.38, 0.38].map((turn) => towards(tip, bearing(tip, behind) + turn, 10));
    const group = svg.appendChild(element("g", { class: `arc ${tone(marked, wrong)}` }));
    group.append(element("path", { d: path }), element("polygon", { points: [tip, ...barbs].join(" ") }), element("text", { x: at[0], y: at[1] }, label));
  }
  for (const [index, [x, y]] of centres.entries()) {
    const { label, double, marked, wrong } = nodes[index];
    const rings = (double ? [RADIUS, RADIUS - 4] : [RADIUS]).map((r) => element("circle", { cx: x, cy: y, r }));
    svg.appendChild(element("g", { class: `node ${tone(marked, wrong)}` })).append(...rings, element("text", { x, y }, label));
    for (const { role } of marks.filter((mark) => mark.name === label)) svg.append(element("circle", { class: `mark ${role}`, cx: x, cy: y, r: RINGS[role] }));
  }
  return panel(name, svg);
}
