// <lab-figure data-figure="…"> draws the general figure shapes of evaluation/results.py.
import { drawArrows } from "./arrows.js";
import { drawAtlas, saveAtlas } from "./atlas/atlas.js";
import { drawBoard } from "./board.js";
import { drawCloud } from "./cloud.js";
import { drawGraph } from "./graph.js";
import { drawLever } from "./lever.js";
import { addKeys } from "./plot_keys.js";
import { download, merged, saveDrawing } from "./saving.js";
import { seriesColour, token } from "./palette.js";

const HEIGHT = 320;
const MAX_LEGEND_ABOVE = 7;
const MAP_HEIGHT = 220;
const DRAWINGS = { graphs: drawGraph, boards: drawBoard, arrows: drawArrows, clouds: drawCloud, levers: drawLever };
let loading = window.Plotly; // already set in a page that was saved for offline use

function loadPlotly() {
  loading ??= new Promise((resolve, reject) => {
    const script = { src: "/static/vendor/plotly.js", onload: () => resolve(window.Plotly), onerror: reject };
    document.head.append(Object.assign(document.createElement("script"), script));
  });
  return loading;
}

// Escapes text, because Plotly interprets a subset of HTML in any label.
const plain = (value) =>
  typeof value === "string" ? value.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;") : value;

// On a log axis, an interval that reaches zero must run off the axis, not vanish.
const raised = (ends, floor) => ends.map((end) => (floor && end !== null && end <= 0 ? floor : end));

/** Returns the traces of a series, whose `look` comes from app/figures/looks.py. */
function traces(series, index, floor) {
  const { colour: number = index, symbol, dash } = series.look ?? {};
  const isReference = series.style === "reference";
  const colour = isReference || series.style === "baseline" ? token("muted") : seriesColour(number);
  const x = series.x.map(plain);
  const trace = {
    x,
    y: series.y,
    name: plain(series.name),
    legendgroup: `${index}`,
    offsetgroup: `${index}`,
    mode: { path: "lines+markers", points: "markers", cross: "markers", baseline: "markers" }[series.style] ?? "lines",
    cliponaxis: false,
    line: { color: colour, width: isReference ? 1.2 : 2, dash },
    marker: { color: colour, size: series.style === "cross" ? 12 : 8, symbol },
  };
  if (!series.low) return [trace];
  const low = raised(series.low, floor);
  if (series.style !== "line") {
    const from = (ends) => ends.map((end, at) => (end === null ? 0 : Math.abs(end - series.y[at])));
    return [{ ...trace, error_y: { array: from(series.high), arrayminus: from(low), color: colour, thickness: 1.2, width: 3 } }];
  }
  const band = {
    x: [...x, ...x.toReversed()],
    y: [...series.high, ...low.toReversed()],
    mode: "none",
    fill: "toself",
    fillcolor: `${colour}1c`,
    legendgroup: `${index}`,
    showlegend: false,
    hoverinfo: "skip",
  };
  return [band, trace];
}

function axis(title, logarithmic, more) {
  return {
    title: { text: plain(title), standoff: 8, font: { size: 12 } },
    ticklabelstandoff: 4,
    type: logarithmic ? "log" : "-",
    gridcolor: token("line"),
    zerolinecolor: token("line-strong"),
    automargin: true,
    ...more,
  };
}

/** Returns ticks at powers of ten, and also at 2 and 5 if the values span under two decades. */
function logTicks(values) {
  const powers = values.filter((value) => value > 0).map(Math.log10);
  return { dtick: Math.max(...powers) - Math.min(...powers) < 2 ? "D2" : Math.ceil((Math.max(...powers) - Math.min(...powers)) / 6), tickformat: "~g" };
}

/** Returns a log axis that ends a little below the values, since an interval near zero would fill most of it. */
function logScale(heights, values) {
  const least = Math.min(...values.filter((value) => value > 0)) / 3;
  if (!Number.isFinite(least)) return logTicks(heights);
  const shown = heights.filter((height) => height > 0).map((height) => Math.max(height, least));
  return { ...logTicks(shown), range: [Math.log10(Math.min(...shown) / 1.2), Math.log10(1.2 * Math.max(...shown))] };
}

function seriesPlot(figure, width) {
  const hasSideLegend = figure.series.length > MAX_LEGEND_ABOVE && width > 700;
  const floor = figure.y_log && Math.min(...figure.series.flatMap(({ y }) => y).filter((value) => value > 0)) / 1000;
  // By default Plotly hides a label that overhangs the plot, instead of making room for it.
  const ticks = figure.x_ticks && { ticklabeloverflow: "allow", tickvals: figure.x_ticks.map(([at]) => at), ticktext: figure.x_ticks.map(([, text]) => plain(text)) };
  const heights = figure.series.flatMap(({ y, low = [], high = [] }) => [...y, ...raised(low, floor), ...high]);
  const yScale = figure.y_percent ? { tickformat: ".0%", range: [-0.03, 1.03] } : figure.y_log && logScale(heights, figure.series.flatMap(({ y }) => y));
  return {
    data: figure.series.flatMap((series, index) => traces(series, index, floor)),
    layout: {
      height: HEIGHT + (hasSideLegend ? 100 : 20 * Math.floor(figure.series.length / (figure.series.length > MAX_LEGEND_ABOVE ? 0.7 : 3))),
      scattermode: typeof figure.series[0]?.x[0] === "string" ? "group" : "overlay",
      scattergap: 0.4,
      xaxis: axis(figure.x_title, figure.x_log, ticks ?? (figure.x_log && logTicks(figure.series.flatMap(({ x }) => x)))),
      yaxis: axis(figure.y_title, figure.y_log, yScale),
      legend: hasSideLegend ? { tracegroupgap: 2 } : { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", tracegroupgap: 2 },
    },
  };
}

function mapPlot({ maps, x_title }, width) {
  const columns = width > 340 * maps.length ? maps.length : 1;
  const layout = {
    height: 50 + (MAP_HEIGHT * maps.length) / columns,
    grid: { rows: maps.length / columns, columns, pattern: "independent", xgap: 0.05, ygap: 0.4 },
    coloraxis: { cmin: 0, cmax: 1, colorscale: "Viridis", colorbar: { thickness: 10, outlinewidth: 0 } },
    annotations: [],
  };
  const data = maps.map(({ name, x, y, z }, index) => {
    const n = index ? index + 1 : "";
    layout[`xaxis${n}`] = axis(x_title, false, { showgrid: false });
    layout[`yaxis${n}`] = axis("", false, { showgrid: false, autorange: "reversed", dtick: 1, showticklabels: index % columns === 0 });
    layout.annotations.push({ text: plain(name), xref: `x${n} domain`, yref: `y${n} domain`, x: 0, y: 1, xanchor: "left", yanchor: "bottom", showarrow: false });
    const hovertemplate = "%{y}, %{x}: %{z}<extra></extra>";
    return { type: "heatmap", x: x.map(plain), y: y.map(plain), z, xaxis: `x${n}`, yaxis: `y${n}`, coloraxis: "coloraxis", ygap: 1, hovertemplate };
  });
  return { data, layout };
}

class LabFigure extends HTMLElement {
  static observedAttributes = ["data-figure"];
  #resized = new ResizeObserver(() => this.clientWidth !== this.#width && this.#draw());
  #width = 0;
  // Plotly is slow, so a plot is drawn only when it comes within a screen's height of the window.
  #approached = new IntersectionObserver((entries) => entries.at(-1).isIntersecting && this.#plot(), { rootMargin: "100% 0px" });
  #waiting;

  connectedCallback() {
    this.#resized.observe(this);
    addEventListener("themechange", this.#draw);
    addEventListener("beforeprint", this.#plot);
  }

  disconnectedCallback() {
    this.#resized.disconnect();
    this.#approached.disconnect();
    removeEventListener("themechange", this.#draw);
    removeEventListener("beforeprint", this.#plot);
  }

  attributeChangedCallback(_, before, after) {
    if (before !== after) this.#draw();
  }

  async save(format) {
    const { atlas, title } = JSON.parse(this.dataset.figure);
    if (atlas) return saveAtlas(this, format);
    if (this.querySelector(".graph")) return saveDrawing(merged(this), format, title);
    await this.#plot();
    const { data, layout } = this.firstElementChild;
    const picture = { data, layout: { ...layout, paper_bgcolor: token("surface") } };
    download(await (await loadPlotly()).toImage(picture, { format, width: layout.width, height: layout.height, scale: format === "png" ? 3 : 1 }), `${title}.${format}`);
  }

  #draw = () => {
    this.#width = this.clientWidth;
    if (!this.dataset.figure || !this.#width) return;
    const shapes = JSON.parse(this.dataset.figure);
    if (shapes.atlas) return drawAtlas(this, shapes.atlas, shapes.title);
    const drawn = Object.keys(DRAWINGS).find((shape) => shapes[shape]);
    if (drawn) return this.replaceChildren(...shapes[drawn].map(DRAWINGS[drawn]));
    const { data, layout } = shapes.maps ? mapPlot(shapes, this.#width) : seriesPlot(shapes, this.#width);
    const look = {
      width: this.#width,
      uirevision: shapes.title,
      margin: { t: 24, r: 12, b: 8, l: 8 },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      font: { family: getComputedStyle(this).fontFamily, size: 12, color: token("muted") },
      hoverlabel: { namelength: -1 },
    };
    // Plotly gets a child element, because a live refresh would remove its attributes from this one.
    if (!this.firstElementChild) addKeys(this, this.appendChild(document.createElement("div")));
    this.firstElementChild.style.minHeight = `${layout.height}px`; // so that the page does not jump later
    this.#waiting = { data, layout: { ...look, ...layout } };
    // Observing anew reports a plot that is already near.
    this.#approached.disconnect();
    this.#approached.observe(this);
  };

  #plot = async () => {
    if (!this.#waiting) return;
    const Plotly = await loadPlotly();
    const plot = this.#waiting; // only now, as it may have been replaced or drawn meanwhile
    this.#waiting = undefined;
    if (plot) await Plotly.react(this.firstElementChild, plot.data, plot.layout, { displayModeBar: false });
  };
}

customElements.define("lab-figure", LabFigure);

addEventListener("click", ({ target }) => {
  if (target.dataset.saves) target.closest("figure").querySelector("lab-figure").save(target.dataset.saves);
});
