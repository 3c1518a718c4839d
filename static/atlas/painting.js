// Paints one sheet of a street map: true streets are muted, and false ones stand out.
import { token } from "../palette.js";
import { element } from "../svg.js";
import { curveOf, pathOf } from "./geometry.js";

const SHADES = 7;
const ARROWS_FROM = 46; // pixels to a block
const NAMES_FROM = 110;

/** Builds every path that does not depend on the view, so that a frame needs only a few strokes. */
export function prepare(atlas, sheet, layout) {
  const line = (nodes) => nodes.map((node) => layout.points[node]);
  const used = new Set(sheet.used ?? atlas.streets.keys());
  const streets = (isUsed) => pathOf(atlas.streets.filter((_, index) => used.has(index) === isUsed).map(line));
  const pairs = new Set(atlas.streets.map(String));
  const curves = (sheet.false ?? []).map((street) => curveOf(street, layout));
  // Each curve's colour runs from its start to its end, in a few pieces.
  const shades = Array.from({ length: SHADES }, (_, shade) => pathOf(curves.map((curve) => curve.slice((shade * (curve.length - 1)) / SHADES, ((shade + 1) * (curve.length - 1)) / SHADES + 1))));
  const oneWay = atlas.streets.filter(([start, end]) => !pairs.has(`${end},${start}`)).map(line);
  return { ...layout, picks: pickLines(atlas, sheet, layout), atlas, sheet, line, curves, shades, oneWay, used: streets(true), unused: streets(false), allFalse: pathOf(curves) };
}

/** Returns a line for each place that the explorer can play: a street from the taxi, or else a node. */
function pickLines({ picks = [] }, { drives }, { points }) {
  const here = drives?.[0] && drives[0].goal !== null ? points[drives[0].path.at(-1)] : undefined;
  // A street starts a little way out, so that a click on the taxi itself is nearest to ending the route.
  return picks.map(({ place }) => [points[place].map((end, axis) => (here ? 0.75 * here[axis] + 0.25 * end : end)), points[place]]);
}

/** Returns the points of a route, following the curves of any false streets that it takes. */
function routePoints({ sheet, curves, line }, { path, tokens }) {
  const directions = tokens?.split(" ") ?? [];
  const steps = path.slice(1).map((end, at) => {
    const index = sheet.false?.findIndex(({ start, direction }) => start === path[at] && direction === directions[at]);
    return curves[index] ?? line([path[at], end]);
  });
  return [line(path.slice(0, 1)), ...steps].flat();
}

export function paint(context, view, scene, { chosen, hovered }, ratio) {
  const [width, height] = view.size;
  const block = scene.block * view.scale;
  const weight = Math.max(0.7, Math.min(3, block / 22));
  const onScreen = () => context.setTransform(ratio, 0, 0, ratio, 0, 0);
  const isVisible = ([x, y]) => x > -20 && y > -20 && x < width + 20 && y < height + 20;

  function stroke(path, colour, pixels, alpha = 1, cap = "round") {
    context.setTransform(ratio * view.scale, 0, 0, ratio * view.scale, ratio * view.shift[0], ratio * view.shift[1]);
    Object.assign(context, { strokeStyle: colour, lineWidth: pixels / view.scale, globalAlpha: alpha, lineCap: cap, lineJoin: "round" });
    context.stroke(path);
  }

  function fill(path, colour, alpha = 1) {
    onScreen();
    Object.assign(context, { fillStyle: colour, globalAlpha: alpha });
    context.fill(path);
  }

  function arrows(lines, size, along = 1) {
    const ends = lines.map((line) => line.slice(-2).map(view.toScreen));
    const heads = ends.map(([[fromX, fromY], [toX, toY]]) => {
      const [x, y, angle] = [fromX + along * (toX - fromX), fromY + along * (toY - fromY), Math.atan2(toY - fromY, toX - fromX)];
      return [[x, y], ...[-0.42, 0.42].map((turn) => [x - size * Math.cos(angle + turn), y - size * Math.sin(angle + turn)])];
    });
    return pathOf(heads.filter(([tip]) => isVisible(tip)));
  }

  function disc(point, radius) {
    const path = new Path2D();
    path.arc(...view.toScreen(point), radius, 0, 2 * Math.PI);
    return path;
  }

  function drive(route, colour, pixels) {
    const points = routePoints(scene, route);
    stroke(pathOf([points]), token("map-ground"), pixels + 3, 0.8);
    stroke(pathOf([points]), colour, pixels);
    if (route.goal !== null) [[9, colour], [6, token("map-ground")]].forEach(([radius, ink]) => fill(disc(scene.points[route.goal], radius), ink));
    fill(disc(points[0], 6), colour);
    if (points.length > 1) fill(arrows([points], 8 + 2 * pixels), colour);
  }

  onScreen();
  Object.assign(context, { globalAlpha: 1, fillStyle: token("map-ground") });
  context.fillRect(0, 0, width, height);
  // Lines no wider than a pixel are drawn far faster, and a whole city needs no more.
  const streetWidth = block < 16 ? 0.99 / ratio : weight;
  stroke(scene.unused, token("map-street"), streetWidth, 0.35, "butt");
  stroke(scene.used, token("map-street"), streetWidth, 1, "butt");
  if (block > ARROWS_FROM) fill(arrows(scene.oneWay, 5 + 2 * weight, 0.56), token("map-street"));

  const [first, last] = [token("map-false-start"), token("map-false-end")];
  const falseOpacity = chosen < 0 ? 1 : 0.25;
  if (block > 16 && scene.curves.length < 400) stroke(scene.allFalse, last, 4.5 * weight, 0.09 * falseOpacity);
  for (const [shade, path] of scene.shades.entries()) {
    stroke(path, `color-mix(in oklch, ${first}, ${last} ${(100 * shade) / (SHADES - 1)}%)`, block < 6 ? 1 : Math.max(1.5, 0.8 * weight + 0.2), 0.95 * falseOpacity, "butt");
  }
  if (block > 24) fill(arrows(scene.curves, 4 + 2.2 * weight), last, falseOpacity);

  if (block > 16) stroke(pathOf(scene.picks), token("accent"), 12, 0.3);
  for (const [index, route] of (scene.sheet.drives ?? []).entries()) drive(route, token(`series-${index}`), index ? 2.5 : 4.5);
  if (chosen >= 0) drive(scene.sheet.routes[scene.sheet.false[chosen].route], token("map-route"), 3);
  for (const curve of [scene.curves[chosen], scene.curves[hovered]].filter(Boolean)) {
    stroke(pathOf([curve]), last, 12, 0.22);
    stroke(pathOf([curve]), last, 4);
    fill(arrows([curve], 15), last);
  }

  onScreen();
  for (const { name, role } of scene.atlas.marks ?? []) {
    const point = scene.points[scene.atlas.names.indexOf(name)];
    Object.assign(context, { globalAlpha: 1, lineWidth: 2.4, lineCap: "butt", strokeStyle: token(role === "probe" ? "series-2" : "series-3") });
    context.setLineDash(role === "probe" ? [5, 4] : []);
    if (point) context.stroke(disc(point, role === "probe" ? 13 : 18));
    context.setLineDash([]);
  }
  Object.assign(context, { globalAlpha: 1, fillStyle: token("muted"), font: "11px Inter, system-ui, sans-serif", textAlign: "left" });
  if (block > (scene.points.length < 150 ? ARROWS_FROM : NAMES_FROM)) {
    for (const [node, [x, y]] of scene.points.map(view.toScreen).entries()) {
      if (isVisible([x, y])) context.fillText(scene.atlas.names[node], x + 7, y - 7);
    }
  }
  drawAnnotations(context, view, scene);
}

/** Returns the same view as an SVG of plain lines, for print. */
export function asSvg(view, scene) {
  const [width, height] = view.size;
  const svg = element("svg", { width, height, fill: "none", "stroke-linecap": "round", "font-family": "sans-serif", "font-size": 12 });
  const draw = (lines, colour, pixels) => {
    const d = lines.map((line) => `M${line.map((point) => view.toScreen(point).map((value) => value.toFixed(1))).join(" ")}`).join("");
    svg.append(element("path", { d, stroke: token(colour), "stroke-width": pixels }));
  };
  svg.append(element("rect", { width, height, fill: token("map-ground") }));
  draw(scene.atlas.streets.map(scene.line), "map-street", 0.8);
  draw(scene.curves, "map-false-end", 1);
  draw((scene.sheet.drives ?? []).map((route) => routePoints(scene, route)), "map-route", 3);
  svg.append(element("text", { x: width - 12, y: height - 12, "text-anchor": "end", fill: token("muted") }, scene.atlas.credit));
  return svg;
}

/** Draws the scale bar, north arrow and credit on the canvas, so that a saved picture has them too. */
function drawAnnotations(context, view, { north, atlas, sheet }) {
  const [width, height] = view.size;
  const roughly = 110 / view.scale;
  const metres = [5, 2, 1].map((digit) => digit * 10 ** Math.floor(Math.log10(roughly))).find((round) => round <= roughly);
  const label = (text, x, y, textAlign) => {
    Object.assign(context, { textAlign, strokeStyle: token("map-ground"), lineWidth: 4 });
    context.strokeText(text, x, y);
    context.fillText(text, x, y);
  };
  context.fillRect(16, height - 16, metres * view.scale, 1.5);
  label(metres < 1000 ? `${metres} m` : `${metres / 1000} km`, 16, height - 22, "left");
  label(atlas.credit, width - 12, height - 12, "right");
  const around = (angle, radius) => [width - 30 + radius * Math.cos(north + angle), height - 62 + radius * Math.sin(north + angle)];
  context.fill(pathOf([[around(0, 10), around(2.6, 10), around(Math.PI, 4), around(-2.6, 10)]]));
  label("N", around(0, 19)[0], around(0, 19)[1] + 4, "center");
  Object.assign(context, { font: "600 13px Inter, system-ui, sans-serif", fillStyle: token("text") });
  label(sheet.summary ?? "", 16, 26, "left");
}
