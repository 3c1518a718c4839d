// Plays a scene endlessly, from frames that are fetched ahead of the clock.
const SECONDS_AHEAD = 2;
const MAX_STEPS = 2000;
const RETRY_MS = 2000;

/** Sends a GET, or a POST if there is a body, and returns the JSON. An error has the server's message. */
export async function request(path, body) {
  const post = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, post).catch(() => {
    throw Object.assign(new Error("The lab does not answer."), { isTemporary: true });
  });
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.detail);
  return reply;
}

const inFrame = (scene, frame) => ({
  ...scene,
  objects: scene.objects.map((body, index) => ({ ...body, position: [...frame.position[index]], velocity: [...frame.velocity[index]] })),
});

export class Playback {
  #frames;
  #phase = 0;
  #fetching = false;
  steps = 0;

  constructor(scene, onError) {
    this.start = structuredClone(scene);
    this.#frames = [{ position: scene.objects.map((body) => body.position), velocity: scene.objects.map((body) => body.velocity) }];
    this.onError = onError;
  }

  /** The scene at the last whole step, as a copy that may be edited. */
  get scene() {
    return structuredClone(inFrame(this.start, this.#frames[0]));
  }

  /** Where to draw the balls. Within a step they drift in straight lines. */
  get positions() {
    const [now, next = now] = this.#frames;
    return now.position.map((place, index) => place.map((value, axis) => value + this.#phase * (next.position[index][axis] - value)));
  }

  advance(steps) {
    const reached = Math.min(this.#phase + steps, this.#frames.length - 1);
    const whole = Math.floor(reached);
    this.#frames.splice(0, whole);
    this.steps += whole;
    this.#phase = reached - whole;
    this.#prefetch();
  }

  /** Goes to a whole step: the last one, or the next. */
  snap(steps = 0) {
    this.#phase = 0;
    this.advance(steps);
  }

  async #prefetch() {
    const steps = Math.min(MAX_STEPS, Math.max(10, Math.ceil(SECONDS_AHEAD / this.start.dt)));
    if (this.#fetching || this.#frames.length > steps) return;
    this.#fetching = true;
    try {
      // The first request is short, so that a throw is answered at once.
      const wanted = this.#frames.length === 1 ? Math.ceil(steps / 4) : steps;
      const { frames } = await request("/api/v1/simulate", { ...inFrame(this.start, this.#frames.at(-1)), steps: wanted || 1 });
      this.#frames.push(...frames.slice(1));
      this.#fetching = false;
      this.onError(this, "");
    } catch (error) {
      this.onError(this, error.message);
      if (error.isTemporary) setTimeout(() => (this.#fetching = false), RETRY_MS);
    }
  }
}
