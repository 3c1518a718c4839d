// Builds scenes in the simulator's format, stores them in the page's URL, and keeps them valid.
export const RADIUS = 0.5;
export const MAX_BALLS = 64;
const GAP = 0.003;

const range = (length) => Array.from({ length }, (_, index) => index);

export function ball(id, mass, position, velocity, force = position.map(() => 0)) {
  return { id, mass, radius: RADIUS, position, velocity, force };
}

export const box = (reach, dimensions) => ({ low: Array(dimensions).fill(-reach), high: Array(dimensions).fill(reach) });

function preset(dt, reach, balls) {
  const objects = balls.map((values, index) => ball(`o${index}`, ...values));
  return { dt, walls: reach ? box(reach, objects[0].position.length) : null, objects };
}

export const PRESETS = {
  Billiards: () =>
    preset(0.02, 6, [
      [2, [-4, 0.1], [7, 0]],
      ...range(3).flatMap((row) => range(row + 1).map((at) => [1, [1.5 + row * 0.95, (at - row / 2) * 1.08], [0, 0]])),
    ]),
  "Under gravity": () => preset(0.01, 6, range(4).map((n) => [n + 1, [n * 2.4 - 4, 1 + n * 0.6], [2 - n * 1.3, 0], [0, -9.81 * (n + 1)]])),
  "Newton's cradle": () => preset(0.02, 6, [[1, [-4.5], [6]], ...range(4).map((n) => [1, [n * 1.01 - 1.5], [0]])]),
  Gas: () => preset(0.02, 8, range(25).map((n) => [n === 12 ? 8 : 1, [(n % 5) * 2.6 - 5.2, Math.floor(n / 5) * 2.6 - 5.2], [4 * Math.sin(n * 7.3), 4 * Math.cos(n * 3.1)]])),
  "Euler's drift": () => preset(0.1, 6, [[1, [-4, -2], [1, 0], [0, -9.81]]]),
  "One ball on a line": () => preset(0.1, 0, [[2, [-6], [7], [-5]]]),
  "A gentle arc": () => preset(0.1, 0, [[2, [-7, -6], [3, 8], [8, -5]]]),
  "A collision": () => preset(0.1, 0, [[2, [-7, -0.6], [7, 1], [1, -2]], [3, [7, 0], [-7, 1], [-1.5, -3]]]),
};

/** The presets that the shipped network is asked about at once, by the hash that opens each. */
export const SHOWCASES = { "#gentle": "A gentle arc", "#collision": "A collision" };
export const SHOWCASE_STEPS = 18;

export const encode = (scene) =>
  `#${encodeURIComponent(JSON.stringify(scene, (_, value) => (typeof value === "number" ? +value.toPrecision(6) : value)))}`;

/** Parses a scene from the URL's hash, and throws if its structure is wrong. The simulator checks the values. */
export function decode(hash) {
  const { dt, walls, objects } = JSON.parse(decodeURIComponent(hash.slice(1)));
  const vectors = objects.flatMap(({ position, velocity, force }) => [position, velocity, force]);
  if (walls) vectors.push(walls.low, walls.high);
  const size = objects[0].position.length;
  if (objects.length > MAX_BALLS || !vectors.every((vector) => vector.length === size && vector.every(Number.isFinite))) {
    throw new Error("not a scene");
  }
  return { dt, walls: walls ?? null, objects: objects.map((body) => ({ radius: 0, ...body })) };
}

export function freeId({ objects }) {
  return `o${range(MAX_BALLS + 1).find((n) => objects.every(({ id }) => id !== `o${n}`))}`;
}

/** Pushes balls apart and inside the walls, so that dropping one on another is no error. */
export function makeRoom({ objects, walls }) {
  for (let round = 0, moved = true; moved && round < 500; round++) {
    moved = false;
    objects.forEach((first, index) => {
      for (const second of objects.slice(index + 1)) {
        const offset = second.position.map((value, axis) => value - first.position[axis]);
        const overlap = first.radius + second.radius - Math.hypot(...offset);
        if (overlap <= 1e-10) continue;
        // A slight turn frees balls that coincide, or that are lined up against a wall.
        const way = offset.map((value, axis) => value + 0.01 * Math.cos(round + index + 2 * axis));
        way.forEach((value, axis) => {
          const shift = ((value / Math.hypot(...way)) * (overlap + GAP)) / 2;
          first.position[axis] -= shift;
          second.position[axis] += shift;
        });
        moved = true;
      }
    });
    for (const body of walls ? objects : []) {
      body.position.forEach((value, axis) => {
        const [low, high] = [walls.low[axis] + body.radius, walls.high[axis] - body.radius];
        if (value >= low && value <= high) return;
        body.position[axis] = value < low ? low + GAP : high - GAP;
        moved = true;
      });
    }
  }
}

/** Returns the total momentum and energy, for display only. All motion comes from the server. */
export function totals({ objects }) {
  const sum = (term) => objects.reduce((total, body) => total + term(body), 0);
  const dot = (a, b) => a.reduce((total, value, axis) => total + value * b[axis], 0);
  const kinetic = sum(({ mass, velocity }) => (mass * dot(velocity, velocity)) / 2);
  return {
    momentum: objects[0].velocity.map((_, axis) => sum(({ mass, velocity }) => mass * velocity[axis])),
    kinetic,
    energy: kinetic - sum(({ force, position }) => dot(force, position)),
  };
}
