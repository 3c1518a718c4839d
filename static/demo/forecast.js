// Asks a model for the scene's future, and shows its answers beside the truth.
import { request } from "./playback.js";

const POLL_MS = 400;
const STEPS_PER_SECOND = 10;
const SHIPPED_DT = 0.1;
const element = (id) => document.getElementById(id);

function summary(steps) {
  const correct = steps.filter((step) => step.verdict === "correct").length;
  const unreadable = steps.filter((step) => !step.prediction).length;
  const firstWrong = steps.findIndex((step) => step.verdict !== "correct") + 1;
  const counts = `${correct} of ${steps.length} answers are correct${unreadable ? `; ${unreadable} cannot be read` : ""}.`;
  return firstWrong > 1 ? `${counts} It first goes wrong at step ${firstWrong}.` : counts;
}

export class Forecast {
  /** What the stage draws: every step's answer, and how many steps the ghost has gone. */
  result = null;
  #tab = crypto.randomUUID();
  #asked = 0;
  #hint = [...element("asking").childNodes];

  constructor() {
    const showName = () => (element("named").hidden = JSON.parse(element("model").value).kind !== "hf");
    element("model").addEventListener("change", showName);
    showName();
    element("horizon").addEventListener("input", () => this.#show(element("horizon").valueAsNumber - 1));
  }

  /** Forgets the answer, which no longer belongs to the scene. */
  clear() {
    this.#asked += 1;
    this.result = null;
    element("forecast").hidden = true;
    element("asking").className = "muted";
    element("asking").toggleAttribute("data-answered", false);
    element("asking").replaceChildren(...this.#hint);
  }

  chooseShipped(steps) {
    element("model").selectedIndex = 0;
    element("named").hidden = true;
    element("steps").value = steps;
  }

  async ask(scene) {
    this.clear();
    const asked = this.#asked;
    const isWanted = () => asked === this.#asked;
    const say = (text, className = "muted") => isWanted() && Object.assign(element("asking"), { textContent: text, className });
    const model = JSON.parse(element("model").value);
    if (model.kind === "hf") model.name = element("name").value;
    const isShipped = model.kind === "shipped";
    try {
      say("Waiting for the model…");
      const body = { scene: { ...scene, steps: element("steps").valueAsNumber } };
      const steps = isShipped ? (await request("/demo/shipped", body)).steps : await this.#askWorker({ model, ...body }, isWanted, say);
      if (!isWanted()) return;
      const note = isShipped && scene.dt !== SHIPPED_DT ? ` This network was trained only with dt = ${SHIPPED_DT} s.` : "";
      say(summary(steps) + note);
      element("asking").toggleAttribute("data-answered", true);
      element("notation").hidden = !isShipped;
      this.result = { steps, dt: scene.dt, reached: 0 };
      if (matchMedia("(prefers-reduced-motion: reduce)").matches) this.#present();
    } catch (error) {
      say(error.message, "notice error");
    }
  }

  /** Moves the truth and the ghost along their paths. The details follow once they have arrived. */
  advance(seconds) {
    if (!this.result || !element("forecast").hidden) return;
    this.result.reached += seconds * STEPS_PER_SECOND;
    if (this.result.reached >= this.result.steps.length) this.#present();
  }

  async #askWorker(body, isWanted, say) {
    const { id } = await request(`/demo/predictions?tab=${this.#tab}`, body);
    while (isWanted()) {
      const { status, steps, error } = await request(`/demo/predictions/${id}`);
      if (error) throw new Error(error);
      if (steps) return steps;
      if (status === "running") say("The model is answering. Its first answer waits for it to load.");
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    }
  }

  #present() {
    const { steps, dt } = this.result;
    element("forecast").hidden = false;
    Object.assign(element("horizon"), { max: steps.length, value: steps.length });
    const x = steps.map((_, index) => (index + 1) * dt);
    const series = [
      { name: "model", x, y: steps.map((step) => step.error), style: "path" },
      { name: "tolerance", x: [0, x.at(-1)], y: [0.05, 0.05], style: "reference" },
    ];
    element("errors").dataset.figure = JSON.stringify({ x_title: "time ahead (s)", y_title: "relative error", series });
    this.#show(steps.length - 1);
  }

  #show(index) {
    const { verdict, prediction, output, prompt } = this.result.steps[index];
    this.result.reached = index + 1;
    element("horizon-value").value = index + 1;
    const text = verdict.replaceAll("_", " ") + (prediction ? "" : ": no ghost to draw");
    Object.assign(element("verdict"), { textContent: text, className: `badge ${prediction ? verdict : "unreadable"}` });
    element("answer").textContent = output || "(nothing)";
    element("prompt").textContent = prompt;
  }
}
