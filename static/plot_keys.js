// Lets the keyboard do what a pointer does on a plot: read each point, and hide a series.
const STEPS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };
const HINT = "← and → read the points, ↑ and ↓ change the series.";

const rounded = (value) => (typeof value === "number" && !Number.isInteger(value) ? +value.toPrecision(3) : value);

/** Returns each series, or each row of a heat map, with the numbers of the traces that draw it. */
function linesOf(figure, traces) {
  if (figure.maps) return figure.maps.flatMap(({ name, x, y, z }, curve) => y.map((title, row) => ({ name: `${name}, ${title}`, x, y: z[row], curves: [curve] })));
  return figure.series.map((series, index) => ({ ...series, curves: [...traces.keys()].filter((curve) => traces[curve].legendgroup === `${index}`) }));
}

function describe(figure, { name, x, y, low, high }, point) {
  const amount = (value) => (figure.y_percent ? `${rounded(100 * value)}%` : rounded(value));
  const place = figure.x_ticks?.find(([at]) => at === x[point])?.[1] ?? rounded(x[point]);
  const interval = Number.isFinite(low?.[point]) ? ` (${amount(low[point])} to ${amount(high[point])})` : "";
  return `${name} at ${place}: ${Number.isFinite(y[point]) ? amount(y[point]) : "no value"}${interval}`;
}

/** Adds the keys to `plot`, the element in which Plotly draws the figure of `host`. */
export function addKeys(host, plot) {
  const reading = host.appendChild(Object.assign(document.createElement("p"), { className: "plot-reading", role: "status" }));
  Object.assign(plot, { tabIndex: 0, role: "application", ariaLabel: "Plot" });
  let [chosen, point] = [0, -1];

  plot.addEventListener("focus", () => plot.matches(":focus-visible") && (reading.textContent = HINT));
  plot.addEventListener("blur", () => {
    reading.textContent = "";
    if (plot.data) window.Plotly.Fx.unhover(plot);
  });
  plot.addEventListener("keydown", async (event) => {
    const step = event.key === "Enter" ? [0, 0] : STEPS[event.key];
    if (!step || !plot.data?.length || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const figure = JSON.parse(host.dataset.figure);
    const lines = linesOf(figure, plot.data);
    chosen = (chosen + step[0] + lines.length) % lines.length;
    const line = lines[chosen];
    point = Math.max(0, Math.min(point + step[1], line.x.length - 1));
    const curveNumber = line.curves.at(-1);
    const isHidden = () => plot.data[curveNumber].visible === "legendonly";
    if (event.key === "Enter" && figure.series) await window.Plotly.restyle(plot, { visible: isHidden() || "legendonly" }, line.curves);
    reading.textContent = describe(figure, line, point) + (isHidden() ? " (hidden)" : "");
    if (figure.maps || isHidden() || !Number.isFinite(line.y[point])) window.Plotly.Fx.unhover(plot);
    else window.Plotly.Fx.hover(plot, [{ curveNumber, pointNumber: point }]);
  });
}
