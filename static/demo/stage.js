// Draws the scene, and maps between its metres and the canvas's pixels.
import { seriesColour, token } from "../palette.js";

const TRAIL_POINTS = 150;
const OPEN_REACH = 10;

/** Returns the canvas's context, cleared and scaled to CSS pixels. */
function clearedContext(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  return Object.assign(context, { lineCap: "round", lineJoin: "round" });
}

function stroke(context, points, colour, width = 1, alpha = 1, dashes = []) {
  context.beginPath();
  for (const point of points) context.lineTo(...point);
  context.setLineDash(dashes);
  Object.assign(context, { strokeStyle: colour, lineWidth: width, globalAlpha: alpha }).stroke();
}

const circle = ([x, y], radius) =>
  Array.from({ length: 49 }, (_, n) => [x + radius * Math.cos((n * Math.PI) / 24), y + radius * Math.sin((n * Math.PI) / 24)]);

export class Stage {
  #reach = OPEN_REACH;
  #scale = 1;
  #trails = new Map();

  constructor(canvas) {
    this.canvas = canvas;
  }

  toPixels([x, y = 0]) {
    return [this.canvas.clientWidth / 2 + x * this.#scale, this.canvas.clientHeight / 2 - y * this.#scale];
  }

  toMetres({ clientX, clientY }, dimensions) {
    const { left, top, width, height } = this.canvas.getBoundingClientRect();
    return [(clientX - left - width / 2) / this.#scale, (top + height / 2 - clientY) / this.#scale].slice(0, dimensions);
  }

  /** How far from a ball's centre a pointer still takes hold of it, in metres. */
  grip(radius) {
    return Math.max(radius, 18 / this.#scale);
  }

  clearTrails() {
    this.#trails.clear();
  }

  draw({ scene, positions, selected, moving, holding, trails, forecast }) {
    const context = clearedContext(this.canvas);
    const { clientWidth: width, clientHeight: height } = this.canvas;
    // Without walls the view widens to keep every ball in sight, but not under the pointer.
    const ahead = forecast?.steps.flatMap(({ gold }) => gold.objects.map((body) => body.position)) ?? [];
    const edges = scene.walls ? [...scene.walls.low, ...scene.walls.high] : [OPEN_REACH, ...[...positions, ...ahead].flat().map((value) => value * 1.15)];
    if (!holding) this.#reach += (Math.max(...edges.map(Math.abs)) - this.#reach) * 0.2;
    this.#scale = ((positions[0].length === 1 ? width : Math.min(width, height)) / 2 - 14) / this.#reach;
    this.#drawGround(context, scene.walls);

    scene.objects.forEach((body, index) => {
      const colour = seriesColour(index);
      const trail = this.#trails.get(body.id) ?? [];
      this.#trails.set(body.id, trail);
      if (moving && trail.push(positions[index]) > TRAIL_POINTS) trail.shift();
      // Overlapping strokes of shrinking length make the trail fade.
      for (const share of trails ? [1, 0.6, 0.3] : []) {
        stroke(context, trail.slice(-TRAIL_POINTS * share).map((point) => this.toPixels(point)), colour, 2, 0.18);
      }
    });
    scene.objects.forEach((body, index) => this.#drawBall(context, body, positions[index], seriesColour(index), index === selected));
    if (forecast) this.#drawForecast(context, scene, forecast);
  }

  #drawGround(context, walls) {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const spacing = 10 ** Math.ceil(Math.log10(16 / this.#scale));
    const gap = spacing * this.#scale;
    const colour = token("line");
    for (let x = (width / 2) % gap; x < width; x += gap) stroke(context, [[x, 0], [x, height]], colour, 1, 0.6);
    for (let y = (height / 2) % gap; y < height; y += gap) stroke(context, [[0, y], [width, y]], colour, 1, 0.6);
    if (walls) {
      const [[left, bottom = -1.5], [right, top = 1.5]] = [walls.low, walls.high];
      const corners = [[left, bottom], [right, bottom], [right, top], [left, top], [left, bottom]];
      stroke(context, corners.map((corner) => this.toPixels(corner)), token("muted"), 2);
    }
    Object.assign(context, { fillStyle: token("muted"), globalAlpha: 1, font: "11px system-ui" }).fillText(`grid: ${spacing} m`, 8, height - 4);
  }

  #drawBall(context, body, position, colour, isSelected) {
    const centre = this.toPixels(position);
    const radius = Math.max(4, body.radius * this.#scale);
    const pull = Math.hypot(...body.force);
    if (pull) {
      const [x, y = 0] = body.force.map((value) => value / pull);
      const length = radius + 10 + 6 * Math.log1p(pull / body.mass);
      const at = (along, across) => [centre[0] + x * along + y * across, centre[1] - y * along + x * across];
      stroke(context, [centre, at(length, 0), at(length - 6, 4), at(length, 0), at(length - 6, -4)], token("muted"), 1.5);
    }
    if (isSelected) stroke(context, circle(centre, radius + 4), token("text"), 1.5, 0.7);
    stroke(context, circle(centre, radius), colour, 0.1);
    Object.assign(context, { fillStyle: colour }).fill();
    if (radius < 10) return;
    Object.assign(context, { fillStyle: token("surface"), font: "600 11px system-ui", textAlign: "center", textBaseline: "middle" });
    context.fillText(`${+body.mass.toPrecision(2)}`, ...centre);
  }

  #drawForecast(context, scene, { steps, reached }) {
    const count = Math.max(1, Math.ceil(reached));
    scene.objects.forEach((body, index) => {
      const radius = Math.max(4, body.radius * this.#scale);
      for (const [source, dashes, label] of [["gold", [], "truth"], ["prediction", [4, 4], "model"]]) {
        const place = (step) => this.toPixels(step[source].objects[index].position).map((value) => Math.max(-1e4, Math.min(1e4, value)));
        const path = [this.toPixels(body.position), ...steps.slice(0, count).filter((step) => step[source]).map(place)];
        const isKnown = Boolean(steps[count - 1][source]);
        // The last step may be under way.
        if (isKnown) path.push(path.pop().map((value, axis) => value + (count - reached) * (path.at(-1)[axis] - value)));
        stroke(context, path, seriesColour(index), 1.5, 0.8, dashes);
        if (!isKnown) continue;
        const [x, y] = path.at(-1);
        // The ghost is a little larger, so that it does not hide the truth when it is right.
        stroke(context, circle([x, y], radius + (dashes.length ? 4 : 0)), dashes.length ? token("text") : seriesColour(index), 2, 0.9, dashes);
        Object.assign(context, { fillStyle: seriesColour(index), globalAlpha: dashes.length ? 0.1 : 0.45 }).fill();
        Object.assign(context, { fillStyle: token("text"), globalAlpha: 0.9, font: "11px system-ui", textAlign: "center", textBaseline: "middle" });
        context.fillText(label, x, y + (radius + 14) * (dashes.length ? 1 : -1));
      }
    });
  }
}

export function drawHistory(canvas, values) {
  const context = clearedContext(canvas);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  // A floor on the range keeps rounding errors from looking like drift.
  const span = Math.max(high - low, 0.02 * Math.abs(high), 1e-9);
  const { clientWidth: width, clientHeight: height } = canvas;
  const points = values.map((value, at) => [(at / Math.max(1, values.length - 1)) * width, height / 2 - ((value - (low + high) / 2) / span) * (height - 6)]);
  stroke(context, points, token("accent"), 2);
}
