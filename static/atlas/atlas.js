// Shows a street map that pans and zooms. Clicking a false street, which the model implies but the
// true map lacks, shows the route that needed it. The data's shape is defined in evaluation/results.py.
import { token } from "../palette.js";
import { download, saveDrawing } from "../saving.js";
import { announcePick } from "../svg.js";
import { boundsOf, layOut, nearest } from "./geometry.js";
import { asSvg, paint, prepare } from "./painting.js";
import { Viewport } from "./viewport.js";

const PICKING_PIXELS = 10;
const PLAYING_PIXELS = 22;
const SAVED_RATIO = 3;
const SLOW_MS = 30;
const REST_MS = 90;
const shown = new WeakMap();

function make(name, properties, ...children) {
  const node = Object.assign(document.createElement(name), properties);
  node.append(...children);
  return node;
}

class AtlasView {
  #sheet = 0;
  #marks = { chosen: -1, hovered: -1 };
  #frame;
  #rest;
  #still;

  constructor(host) {
    this.canvas = make("canvas", { tabIndex: 0, role: "application", ariaLabel: "Map. Arrow keys pan it, and plus and minus zoom." });
    this.view = new Viewport(this.canvas, {
      changed: () => this.#follow(),
      hovered: (point) => this.#hover(this.#streetAt(point), this.#pickAt(point)),
      clicked: (point) => (this.#pickAt(point) ? announcePick(this.canvas, this.#pickAt(point)) : this.#choose(this.#streetAt(point))),
    });
    this.canvas.addEventListener("pointerleave", () => this.#hover(-1));
    const button = (text, title, onclick) => make("button", { type: "button", title, ariaLabel: title, onclick }, text);
    const tools = [
      button("+", "Zoom in", () => this.view.zoom(1.6)),
      button("−", "Zoom out", () => this.view.zoom(1 / 1.6)),
      button("⤢", "Show the whole map", () => this.#fit(this.scene.points)),
    ];
    this.tabs = make("div", { className: "actions" });
    this.story = make("p", { className: "story muted", role: "status" });
    this.next = button("Next ›", "Next false street", () => this.#visitNext());
    const stage = make("div", { className: "stage" }, this.canvas, make("div", { className: "tools" }, ...tools));
    host.replaceChildren(make("div", { className: "atlas" }, this.tabs, stage, this.story));
  }

  show(atlas, title) {
    Object.assign(this, { atlas, title });
    const [width, height] = this.view.size;
    this.layout = layOut(atlas, width > 1.2 * height);
    this.#open(this.#sheet, this.#marks.chosen);
    const [[left, right], [top, bottom]] = boundsOf(this.layout.points);
    this.view.limits = [Math.min(width / (right - left), height / (bottom - top)) / 3, 600 / this.layout.block];
    const driven = this.scene.sheet.drives?.flatMap(({ path, goal }) => (goal === null ? path : [...path, goal])) ?? [];
    if (this.view.moved) return;
    const isLarge = this.layout.points.length > 150;
    if (!atlas.picks) return this.#fit(driven.length && isLarge ? this.scene.line(driven) : this.layout.points);
    // In the explorer a large map follows the taxi, so that its streets are wide enough to click.
    const [drive] = this.scene.sheet.drives;
    if (isLarge && drive && drive.goal !== null) this.#fit([...this.scene.line(drive.path.slice(-6)), ...this.scene.picks.flat()]);
    else this.#fit(this.layout.points);
  }

  #open(sheet, chosen = -1) {
    this.#sheet = sheet;
    this.scene = prepare(this.atlas, this.atlas.sheets[sheet], this.layout);
    const tab = ({ name }, index) => make("button", { type: "button", ariaPressed: index === sheet, onclick: () => this.#open(index) }, name);
    const focused = [...this.tabs.children].indexOf(document.activeElement);
    this.tabs.replaceChildren(...this.atlas.sheets.map(tab), this.next);
    this.tabs.children[focused]?.focus({ preventScroll: true });
    this.tabs.hidden = this.story.hidden = !this.scene.sheet.false;
    this.next.disabled = !this.scene.curves.length;
    this.#choose(this.scene.curves[chosen] ? chosen : -1);
  }

  #fit(points) {
    this.view.fit(boundsOf(points), 4 * this.layout.block);
    this.view.moved = false;
  }

  #streetAt = (point) => nearest(this.scene.curves, point, PICKING_PIXELS / this.view.scale);

  #pickAt = (point) => this.atlas.picks?.[nearest(this.scene.picks, point, PLAYING_PIXELS / this.view.scale)];

  #hover(index, pick) {
    this.canvas.style.cursor = index < 0 && !pick ? "" : "pointer";
    this.canvas.title = pick?.title ?? "";
    if (index === this.#marks.hovered) return;
    this.#marks.hovered = index;
    this.#redraw();
  }

  #visitNext() {
    this.#choose((this.#marks.chosen + 1) % this.scene.curves.length);
    const { path, goal } = this.scene.sheet.routes[this.scene.sheet.false[this.#marks.chosen].route];
    this.#fit(this.scene.line([...path, goal]));
    this.view.moved = true;
  }

  #choose(index) {
    this.#marks.chosen = index;
    this.#redraw();
    const street = this.scene.sheet.false?.[index];
    if (!street) return this.story.replaceChildren(this.scene.curves.length ? "Click a false street, or press Next, to see the route that forced it. Drag to pan; after a click, the wheel zooms." : "These routes need no false street.");
    const [route, { names }] = [this.scene.sheet.routes[street.route], this.atlas];
    const flaws = [street.impossible && "does not run that way", street.flyover && "flies over a true street"].filter(Boolean);
    const tokens = route.tokens.split(" ");
    const before = [names[route.path[0]], names[route.goal], ...tokens.slice(0, street.step)];
    this.story.replaceChildren(
      `Route ${street.route + 1} needs a street ${street.direction} from ${names[street.start]} to ${names[street.end]}${flaws.length ? `, which ${flaws.join(" and ")}` : ""}.`,
      make("code", {}, `${before.join(" ")} `, make("mark", {}, tokens[street.step]), ` ${tokens.slice(street.step + 1).join(" ")}`),
    );
  }

  #paintOn(canvas, ratio) {
    const [width, height] = this.view.size.map((side) => Math.round(side * ratio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    paint(canvas.getContext("2d", { alpha: false }), this.view, this.scene, this.#marks, ratio);
    return canvas;
  }

  #redraw() {
    cancelAnimationFrame(this.#frame);
    this.#still = undefined;
    this.#frame = requestAnimationFrame(() => {
      const [began, { scale, shift }] = [performance.now(), this.view];
      const picture = make("canvas", { width: this.#paintOn(this.canvas, devicePixelRatio).width, height: this.canvas.height });
      picture.getContext("2d").drawImage(this.canvas, 0, 0);
      this.#still = performance.now() - began > SLOW_MS && { picture, scale, shift };
    });
  }

  /** Follows a pan or zoom. If painting is slow, it moves the last picture and repaints once the view is still. */
  #follow() {
    if (!this.#still) return this.#redraw();
    const [{ picture, scale, shift }, context] = [this.#still, this.canvas.getContext("2d")];
    const growth = this.view.scale / scale;
    context.resetTransform();
    context.fillStyle = token("map-ground");
    context.fillRect(0, 0, picture.width, picture.height);
    const corner = shift.map((value, axis) => devicePixelRatio * (this.view.shift[axis] - growth * value));
    context.drawImage(picture, ...corner, growth * picture.width, growth * picture.height);
    clearTimeout(this.#rest);
    this.#rest = setTimeout(() => this.#redraw(), REST_MS);
  }

  save(format) {
    if (format === "svg") saveDrawing(asSvg(this.view, this.scene), format, this.title);
    else download(this.#paintOn(make("canvas", {}), SAVED_RATIO).toDataURL(), `${this.title}.png`);
  }
}

export const saveAtlas = (host, format) => shown.get(host).save(format);

/** The view is kept when the data, the width or the theme changes. */
export function drawAtlas(host, atlas, title) {
  if (!shown.has(host)) shown.set(host, new AtlasView(host));
  shown.get(host).show(atlas, title);
}
