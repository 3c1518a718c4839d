// The demo's controls. Every edit starts a new playback from the scene as it then stands.
import { Forecast } from "./forecast.js";
import { Playback } from "./playback.js";
import { MAX_BALLS, PRESETS, SHOWCASES, SHOWCASE_STEPS, ball, box, decode, encode, freeId, makeRoom, totals } from "./scene.js";
import { Stage, drawHistory } from "./stage.js";

const THROW_WINDOW_MS = 120;
const FASTEST_THROW = 40;
const HISTORY_POINTS = 600;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

const element = (id) => document.getElementById(id);
const on = (id, type, action) => element(id).addEventListener(type, action);
const canvas = element("stage");
const stage = new Stage(canvas);
const forecast = new Forecast();

let playback;
let playing = true;
let selected = 0;
let held = null;
let energies = [];
let awaitingGhost = null; // the playback of a showcase, until its forecast has come

function showError(message) {
  Object.assign(element("trouble"), { textContent: message, hidden: !message });
}

function load(scene, { remember = true } = {}) {
  makeRoom(scene);
  playback = new Playback(scene, (source, message) => source === playback && remember && showError(message));
  selected = Math.min(selected, scene.objects.length - 1);
  energies = [];
  forecast.clear();
  if (remember) history.replaceState(null, "", encode(scene));
  showControls();
}

function edit(change) {
  const scene = playback.scene;
  change(scene, scene.objects[selected]);
  load(scene);
}

function begin(scene) {
  stage.clearTrails();
  load(scene);
}

/** Shows a preset, paused, and has the shipped network predict it. */
async function showcase(hash) {
  begin(PRESETS[SHOWCASES[hash]]());
  history.replaceState(null, "", hash);
  setPlaying(false);
  showError("");
  element("preset").value = SHOWCASES[hash];
  forecast.chooseShipped(SHOWCASE_STEPS);
  const shown = (awaitingGhost = playback);
  await forecast.ask(playback.scene);
  if (awaitingGhost === shown) awaitingGhost = null;
}

function beginFromAddress() {
  const hash = location.hash || (new URLSearchParams(location.search).get("run") ? "" : "#gentle");
  if (hash in SHOWCASES) return showcase(hash);
  try {
    begin(location.hash ? decode(location.hash) : PRESETS.Billiards());
  } catch {
    load(PRESETS.Billiards(), { remember: false });
    showError("The scene in this page's address is incomplete, perhaps because the link was cut short. A preset is shown instead.");
  }
}

function setPlaying(value) {
  playing = value;
  element("play").textContent = playing ? "Pause" : "Play";
}

function play(value) {
  setPlaying(value);
  if (playing) forecast.clear();
  else {
    playback.snap();
    history.replaceState(null, "", encode(playback.scene));
  }
}

function showControls() {
  const { objects, walls, dt } = playback.start;
  const { mass, force } = objects[selected];
  element("selected").replaceChildren(...objects.map(({ id }, index) => new Option(id, index, false, index === selected)));
  const values = { mass, dt, "force-x": force[0], "force-y": force[1] ?? 0, reach: walls?.high[0] ?? (element("reach").value || 12) };
  for (const [id, value] of Object.entries(values)) element(id).value = +(+value).toPrecision(6);
  element("force-y").disabled = force.length === 1;
  element("walls").checked = Boolean(walls);
  element("reach").disabled = !walls;
  element("remove").disabled = objects.length === 1;
  element("add").disabled = objects.length >= MAX_BALLS;
}

function select(index) {
  selected = index;
  showControls();
}

function add(position) {
  if (playback.start.objects.length >= MAX_BALLS) return;
  edit((scene, { position: like }) => {
    const anywhere = () => like.map(() => Math.random() * 6 - 3);
    selected = scene.objects.push(ball(freeId(scene), 1, position ?? anywhere(), position ? like.map(() => 0) : anywhere())) - 1;
  });
}

const remove = () => playback.start.objects.length > 1 && edit((scene) => scene.objects.splice(selected, 1));

function onNumber(id, name, lowest, change) {
  on(id, "change", () => {
    const value = element(id).valueAsNumber;
    if (value > lowest) return edit((scene, body) => change(value, scene, body));
    showError(`${name} must be a number${Number.isFinite(lowest) ? ` above ${lowest}` : ""}.`);
    showControls();
  });
}

onNumber("mass", "Mass", 0, (value, _, body) => (body.mass = value));
onNumber("force-x", "Force", -Infinity, (value, _, body) => (body.force[0] = value));
onNumber("force-y", "Force", -Infinity, (value, _, body) => (body.force[1] = value));
onNumber("dt", "dt", 0, (value, scene) => (scene.dt = value));
onNumber("reach", "The walls' distance", 0.5, (value, scene, body) => (scene.walls = box(value, body.force.length)));
on("walls", "change", ({ target }) =>
  edit((scene, body) => (scene.walls = target.checked ? box(element("reach").valueAsNumber, body.force.length) : null)),
);
on("selected", "change", ({ target }) => select(+target.value));
on("play", "click", () => play(!playing));
on("step", "click", () => {
  playback.snap(1);
  forecast.clear();
  play(false);
});
on("add", "click", () => add());
on("remove", "click", remove);
on("restart", "click", () => begin(playback.start));
element("preset").append(...Object.keys(PRESETS).map((name) => new Option(name)));
on("preset", "change", ({ target }) => target.value && begin(PRESETS[target.value]()));
on("ask", "submit", (event) => {
  event.preventDefault();
  play(false);
  forecast.ask(playback.scene);
});
for (const button of document.querySelectorAll("[data-showcase]")) button.addEventListener("click", () => showcase(button.dataset.showcase));
addEventListener("hashchange", () => (location.hash.startsWith("#%7B") || location.hash in SHOWCASES) && beginFromAddress());

const pointed = (event) => stage.toMetres(event, playback.positions[0].length);

function ballAt(place) {
  const distances = playback.positions.map((centre) => Math.hypot(...centre.map((value, axis) => value - place[axis])));
  const nearest = distances.indexOf(Math.min(...distances));
  return distances[nearest] <= stage.grip(playback.start.objects[nearest].radius) ? nearest : -1;
}

on("stage", "pointerdown", (event) => {
  const index = ballAt(pointed(event));
  if (index < 0) return;
  select(index);
  held = [{ place: playback.positions[index], at: event.timeStamp }];
  canvas.setPointerCapture(event.pointerId);
});
on("stage", "pointermove", (event) => {
  held?.push({ place: pointed(event), at: event.timeStamp });
  canvas.style.cursor = held ? "grabbing" : ballAt(pointed(event)) < 0 ? "" : "grab";
});
on("stage", "lostpointercapture", (event) => {
  const path = held;
  held = null;
  if (!path || path.length < 2) return;
  const last = path.at(-1);
  const from = path.find(({ at }) => at > event.timeStamp - THROW_WINDOW_MS) ?? last;
  const seconds = Math.max(event.timeStamp - from.at, 16) / 1000;
  edit((_, body) => {
    body.position = last.place;
    body.velocity = last.place.map((value, axis) => Math.max(-FASTEST_THROW, Math.min(FASTEST_THROW, (value - from.place[axis]) / seconds)));
  });
});
on("stage", "dblclick", (event) => add(pointed(event)));
on("stage", "keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === " ") play(!playing);
  else if (event.key.toLowerCase() === "n") select((selected + 1) % playback.start.objects.length);
  else if (["Delete", "Backspace"].includes(event.key)) remove();
  else if (ARROWS[event.key]) {
    const part = event.shiftKey ? "position" : "velocity";
    edit((_, body) => (body[part] = body[part].map((value, axis) => value + ARROWS[event.key][axis])));
  } else return;
  event.preventDefault();
});

let drawnAt = performance.now();
function draw(now) {
  requestAnimationFrame(draw);
  // The cap keeps a tab that was hidden from leaping ahead.
  const seconds = Math.max(0, Math.min(now - drawnAt, 100)) / 1000;
  const moving = playing && !held;
  drawnAt = now;
  // A fresh lab has one process ready. If frames were fetched first, the ghost would wait for another.
  if (moving || playback !== awaitingGhost) playback.advance(moving && playback.start.dt > 0 ? seconds / playback.start.dt : 0);
  forecast.advance(seconds);
  const { scene, positions } = playback;
  if (held) positions[selected] = held.at(-1).place;
  stage.draw({ scene, positions, selected, moving, holding: held, trails: element("trails").checked, forecast: forecast.result });

  const { momentum, kinetic, energy } = totals(scene);
  const digits = (value) => value.toFixed(2).replace(/^-(0\.00)$/, "$1").replace("-", "−");
  if ((moving || !energies.length) && energies.push(energy) > HISTORY_POINTS) energies.shift();
  const ghost = forecast.result ? ` (ghost at ${digits((playback.steps + forecast.result.reached) * scene.dt)} s)` : "";
  element("time").textContent = `${digits(playback.steps * scene.dt)} s${ghost}`;
  element("momentum").textContent = `(${momentum.map(digits).join(", ")}) kg m/s`;
  element("kinetic").textContent = `${digits(kinetic)} J`;
  element("energy").textContent = `${digits(energy)} J (drift ${digits(energy - totals(playback.start).energy)})`;
  drawHistory(element("energy-chart"), energies);
}

beginFromAddress();
if (playing && matchMedia("(prefers-reduced-motion: reduce)").matches) play(false);
requestAnimationFrame(draw);
