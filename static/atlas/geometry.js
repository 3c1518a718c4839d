// Lays a street map out on a plane whose y points down, and finds the curves of false streets.
const DIRECTIONS = ["N", "NE", "E", "SE", "S", "SW", "W", "NW"];
const ELONGATED = 1.8;
const SAMPLES = 14;

const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const distanceBetween = ([x, y], [toX, toY]) => Math.hypot(toX - x, toY - y);
const towards = ([x, y], angle, length) => [x + length * Math.cos(angle), y + length * Math.sin(angle)];

/** Projects the map, rotating a long, thin city to fit a wide picture. `north` is north's angle on screen. */
export function layOut({ x, y, streets }, isWide) {
  const [xx, yy, xy] = [mean(x.map((a) => a * a)), mean(y.map((b) => b * b)), mean(x.map((a, at) => -a * y[at]))];
  const skew = Math.hypot(xx - yy, 2 * xy);
  const isLong = (xx + yy + skew) / (xx + yy - skew) > ELONGATED ** 2;
  const turn = isWide && isLong ? -Math.atan2(2 * xy, xx - yy) / 2 : 0;
  const [cos, sin] = [Math.cos(turn), Math.sin(turn)];
  const points = x.map((east, at) => [east * cos + y[at] * sin, east * sin - y[at] * cos]);
  const lengths = streets.map(([start, end]) => distanceBetween(points[start], points[end])).sort((a, b) => a - b);
  return { points, north: turn - Math.PI / 2, block: lengths[lengths.length >> 1] || 100 };
}

/** Returns points along a false street's curve, which starts in the direction that the model wrote. */
export function curveOf({ start, end, direction }, { points, north, block }) {
  const [from, to] = [points[start], points[end]];
  const written = DIRECTIONS.indexOf(direction);
  const actual = Math.atan2(to[1] - from[1], to[0] - from[0]);
  const angle = written < 0 ? actual : north + (written * Math.PI) / 4;
  const reach = Math.max(0.45 * distanceBetween(from, to), 0.5 * block);
  const lead = towards(from, angle, reach);
  // The second handle lies to one side, so that a street which doubles back shows as a loop.
  const side = Math.sin(angle - actual) < 0 ? -1 : 1;
  const doubling = start === end ? 1 : (1 - Math.cos(angle - actual)) / 2;
  const tail = towards([(lead[0] + 2 * to[0]) / 3, (lead[1] + 2 * to[1]) / 3], (start === end ? angle : actual) + (side * Math.PI) / 2, reach * doubling * 0.7);
  return Array.from({ length: 2 * SAMPLES + 1 }, (_, step) => {
    const [t, s] = [step / (2 * SAMPLES), 1 - step / (2 * SAMPLES)];
    return [0, 1].map((axis) => s ** 3 * from[axis] + 3 * s * s * t * lead[axis] + 3 * s * t * t * tail[axis] + t ** 3 * to[axis]);
  });
}

export function pathOf(lines) {
  const path = new Path2D();
  for (const [first, ...rest] of lines) {
    path.moveTo(...first);
    for (const point of rest) path.lineTo(...point);
  }
  return path;
}

export function boundsOf(points) {
  const ends = (axis) => points.reduce(([low, high], point) => [Math.min(low, point[axis]), Math.max(high, point[axis])], [Infinity, -Infinity]);
  return [ends(0), ends(1)];
}

/** Returns the index of the line that passes nearest the point, or -1 if none is within reach. */
export function nearest(lines, [x, y], reach) {
  let [nearestIndex, least] = [-1, reach];
  for (const [index, line] of lines.entries()) {
    for (let at = 1; at < line.length; at += 1) {
      const [[ax, ay], [bx, by]] = [line[at - 1], line[at]];
      const along = Math.max(0, Math.min(1, ((x - ax) * (bx - ax) + (y - ay) * (by - ay)) / ((bx - ax) ** 2 + (by - ay) ** 2 || 1)));
      const distance = Math.hypot(ax + along * (bx - ax) - x, ay + along * (by - ay) - y);
      if (distance < least) [nearestIndex, least] = [index, distance];
    }
  }
  return nearestIndex;
}
