// Asks a model for the scene's future, and shows its answers beside the truth.
import { request } from "./playback.js";

const POLL_MS = 400;
const element = (id) => document.getElementById(id);

export class Forecast {
  /** What the stage draws: every step's answer, and the index of the one in view. */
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
    element("asking").replaceChildren(...this.#hint);
  }

  async ask(scene) {
    this.clear();
    const asked = this.#asked;
    const say = (text, className = "muted") => asked === this.#asked && Object.assign(element("asking"), { textContent: text, className });
    const model = JSON.parse(element("model").value);
    if (model.kind === "hf") model.name = element("name").value;
    try {
      say("Waiting for the model…");
      const body = { model, scene: { ...scene, steps: element("steps").valueAsNumber } };
      const { id } = await request(`/demo/predictions?tab=${this.#tab}`, body);
      while (asked === this.#asked) {
        const { status, steps, error } = await request(`/demo/predictions/${id}`);
        if (error) throw new Error(error);
        if (steps && asked === this.#asked) {
          const readable = steps.filter((step) => step.prediction).length;
          say(`${steps.filter((step) => step.verdict === "correct").length} of ${steps.length} answers are correct; ${steps.length - readable} cannot be read.`);
          return this.#present(steps, scene.dt);
        }
        if (status === "running") say("The model is answering. Its first answer waits for it to load.");
        await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      }
    } catch (error) {
      say(error.message, "notice error");
    }
  }

  #present(steps, dt) {
    this.result = { steps };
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
    this.result.shown = index;
    element("horizon-value").value = index + 1;
    const text = verdict.replaceAll("_", " ") + (prediction ? "" : ": no ghost to draw");
    Object.assign(element("verdict"), { textContent: text, className: `badge ${prediction ? verdict : "unreadable"}` });
    element("answer").textContent = output || "(nothing)";
    element("prompt").textContent = prompt;
  }
}
