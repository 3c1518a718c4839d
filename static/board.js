// Draws an Othello board as SVG. The data's shape is defined in evaluation/results.py.
import { announcePick, element, panel } from "./svg.js";

const CELL = 30;
const MARGIN = 18;

export function drawBoard({ name, cells, legal = [], marked = [], last, picks = [] }) {
  const side = Math.sqrt(cells.length);
  const size = side * CELL;
  const centre = (square) => ({ cx: ((square % side) + 0.5) * CELL, cy: (Math.floor(square / side) + 0.5) * CELL });
  const svg = element("svg", { class: "board", viewBox: [-MARGIN, -MARGIN, size + MARGIN + 2, size + MARGIN + 2].join(" "), width: size + MARGIN });
  svg.append(element("rect", { class: "felt", width: size, height: size, rx: 5 }));
  for (let line = 0; line < side; line += 1) {
    const [edge, middle] = [line * CELL, (line + 0.5) * CELL];
    if (line) svg.append(element("path", { d: `M${edge} 0V${size}M0 ${edge}H${size}` }));
    svg.append(element("text", { x: middle, y: -MARGIN / 2 }, "abcdefgh"[line]), element("text", { x: -MARGIN / 2, y: middle }, line + 1));
  }
  for (const [square, sign] of [...cells].entries()) {
    if (sign !== ".") svg.append(element("circle", { class: sign === "b" ? "black" : "white", ...centre(square), r: 0.4 * CELL }));
  }
  for (const square of legal) svg.append(element("circle", { class: "legal", ...centre(square), r: 3.5 }));
  if (Number.isInteger(last)) svg.append(element("circle", { class: "last", ...centre(last), r: 3.5 }));
  for (const { cx, cy } of marked.map(centre)) {
    svg.append(element("rect", { class: "frame", x: cx - CELL / 2 + 1.5, y: cy - CELL / 2 + 1.5, width: CELL - 3, height: CELL - 3, rx: 4 }));
  }
  for (const pick of picks) {
    const { cx, cy } = centre(pick.place);
    const square = svg.appendChild(element("rect", { class: "pick", "data-square": pick.place, x: cx - CELL / 2, y: cy - CELL / 2, width: CELL, height: CELL }));
    square.append(element("title", {}, pick.title));
    square.addEventListener("click", () => announcePick(square, pick));
  }
  return panel(name, svg);
}
