// Saves a figure as SVG or PNG, with the colours that it has on the page.
import { token } from "./palette.js";
import { element } from "./svg.js";

const STYLES = ["fill", "stroke", "stroke-width", "stroke-dasharray", "stroke-linecap", "stroke-linejoin", "opacity", "font-size", "font-family", "text-anchor", "dominant-baseline", "paint-order"];
const PNG_RATIO = 3;

export function download(address, name) {
  Object.assign(document.createElement("a"), { href: address, download: name }).click();
}

/** Returns the SVG panels inside an element as one picture that needs no style sheet. */
export function merged(host) {
  const frame = host.getBoundingClientRect();
  const whole = element("svg", { width: frame.width, height: frame.height });
  whole.append(element("rect", { width: "100%", height: "100%", fill: token("surface") }));
  for (const part of host.querySelectorAll(".graph > *")) {
    const { x, y, width, height } = part.getBoundingClientRect();
    if (part.matches("p")) {
      whole.append(element("text", { x: x - frame.x, y: y - frame.y + 15, fill: token("muted"), "font-size": 14, "font-family": "sans-serif" }, part.textContent));
      continue;
    }
    const copy = whole.appendChild(part.cloneNode(true));
    const originals = part.querySelectorAll("*");
    for (const [index, shape] of copy.querySelectorAll("*").entries()) {
      const style = getComputedStyle(originals[index]);
      for (const name of STYLES) shape.setAttribute(name, style.getPropertyValue(name));
    }
    for (const [name, value] of Object.entries({ x: x - frame.x, y: y - frame.y, width, height })) copy.setAttribute(name, value);
  }
  return whole;
}

export async function saveDrawing(svg, format, title) {
  let address = `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(svg))}`;
  if (format === "png") {
    const image = Object.assign(new Image(), { src: address });
    await image.decode();
    const canvas = Object.assign(document.createElement("canvas"), { width: PNG_RATIO * image.width, height: PNG_RATIO * image.height });
    canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
    address = canvas.toDataURL();
  }
  download(address, `${title}.${format}`);
}
