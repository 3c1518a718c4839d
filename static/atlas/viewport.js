// Pans and zooms a canvas by mouse, touch and keyboard. A point is drawn at point × scale + shift.
const MARGIN = 36;
const CLICK_PIXELS = 4;
const KEYS = { ArrowLeft: [60, 0], ArrowRight: [-60, 0], ArrowUp: [0, 60], ArrowDown: [0, -60] };

export class Viewport {
  scale = 1;
  shift = [0, 0];
  moved = false;
  limits = [0, Infinity];
  #pointers = new Map();
  #travelled = 0;

  constructor(canvas, { changed, hovered, clicked }) {
    Object.assign(this, { canvas, changed });
    const at = (event) => [event.offsetX, event.offsetY];
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.#pointers.set(event.pointerId, at(event));
      this.#travelled = 0;
    });
    canvas.addEventListener("pointermove", (event) => (this.#pointers.has(event.pointerId) ? this.#drag(event.pointerId, at(event)) : hovered(this.toMap(at(event)))));
    canvas.addEventListener("pointercancel", (event) => this.#pointers.delete(event.pointerId));
    canvas.addEventListener("pointerup", (event) => {
      if (this.#pointers.delete(event.pointerId) && this.#travelled < CLICK_PIXELS) clicked(this.toMap(at(event)));
    });
    canvas.addEventListener("dblclick", (event) => this.zoom(2, at(event)));
    // Until the map is clicked, the wheel scrolls the page. A pinch on a touchpad sets ctrlKey.
    const wheel = (event) => {
      if (document.activeElement !== canvas && !event.ctrlKey) return;
      event.preventDefault();
      this.zoom(Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : event.ctrlKey ? 0.01 : 0.002)), at(event));
    };
    canvas.addEventListener("wheel", wheel, { passive: false });
    canvas.addEventListener("keydown", (event) => {
      const factor = { "+": 1.5, "=": 1.5, "-": 1 / 1.5 }[event.key];
      if (event.ctrlKey || event.metaKey || !(factor || KEYS[event.key])) return;
      event.preventDefault();
      if (factor) this.zoom(factor);
      else this.#pan(KEYS[event.key]);
    });
  }

  get size() {
    return [this.canvas.clientWidth, this.canvas.clientHeight];
  }

  toMap = (pixel) => pixel.map((value, axis) => (value - this.shift[axis]) / this.scale);

  toScreen = (point) => point.map((value, axis) => value * this.scale + this.shift[axis]);

  /** Shows the bounds, and at least `span` of the map. */
  fit(bounds, span) {
    this.scale = Math.min(...bounds.map(([low, high], axis) => Math.max(1, this.size[axis] - 2 * MARGIN) / Math.max(high - low, span)));
    this.shift = bounds.map(([low, high], axis) => (this.size[axis] - (low + high) * this.scale) / 2);
    this.changed();
  }

  zoom(factor, about = this.size.map((side) => side / 2)) {
    const fixed = this.toMap(about);
    this.scale = Math.max(this.limits[0], Math.min(this.limits[1], this.scale * factor));
    this.#pan(this.toScreen(fixed).map((value, axis) => about[axis] - value));
  }

  #pan(by) {
    this.shift = this.shift.map((value, axis) => value + by[axis]);
    this.moved = true;
    this.changed();
  }

  #drag(id, to) {
    const from = this.#pointers.get(id);
    const other = [...this.#pointers].find(([key]) => key !== id)?.[1];
    this.#pointers.set(id, to);
    this.#travelled += Math.hypot(to[0] - from[0], to[1] - from[1]);
    if (!other) return this.#pan([to[0] - from[0], to[1] - from[1]]);
    const gap = ([x, y]) => Math.hypot(x - other[0], y - other[1]) || 1;
    this.zoom(gap(to) / gap(from), other);
  }
}
