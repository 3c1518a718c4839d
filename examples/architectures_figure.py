"""Draw the curves of architectures.yaml, once the lab has that study. Open `architectures.html`."""

import plotly.graph_objects as go
from plotly.subplots import make_subplots

import worldlab

WORLDS = ("tomita_3", "parity")
METRICS = {"loss": "loss (nats)", "state_accuracy": "probe accuracy"}
COLOURS = {"Transformer": "#0072b2", "LSTM": "#d55e00", "RNN": "#009e73"}
SIZES = {"tiny": "64 × 1", "tiny, 2 layers": "64 × 2", "small": "128 × 2"}
REFERENCES = {"oracle": "dash", "ngram": "dot", "last token alone": "dashdot"}

table = worldlab.results("Architectures over training")
table = table[(table.split == "id") & table["labels.sequences"].isna()]
table = table[table["labels.layer"].isna()]  # the probe of the layer that was chosen on dev
panels = [(world, metric) for world in WORLDS for metric in METRICS]
figure = make_subplots(
    rows=len(panels),
    cols=len(SIZES),
    shared_xaxes=True,
    shared_yaxes=True,
    column_titles=[f"Width × layers: {size}" for size in SIZES.values()],
    horizontal_spacing=0.02,
    vertical_spacing=0.03,
)
named = set()


def draw(name, row, column, **trace):
    trace |= {"name": name, "legendgroup": name, "showlegend": name not in named}
    figure.add_trace(go.Scatter(**trace), row, column)
    named.add(name)


for row, (world, metric) in enumerate(panels, 1):
    results = table[table.world.str.contains(world) & (table.metric == metric)]
    curves = results[(results.role == "model") & results["labels.step"].notna()]
    steps = sorted(set(curves["labels.step"]))
    figure.update_yaxes(title=f"{world}: {METRICS[metric]}", row=row, col=1)
    figure.update_yaxes(range=[0.72, 1.25] if metric == "loss" else [0.35, 1.03], row=row)
    for column, size in enumerate(SIZES, 1):
        for name, colour in COLOURS.items():
            points = curves[curves.model.str.fullmatch(f"{name}.* · {size}")]
            points = points.sort_values("labels.step")
            errors = {"array": points.high - points.value, "arrayminus": points.value - points.low}
            line = {"x": points["labels.step"], "y": points.value, "line_color": colour}
            draw(name, row, column, error_y=errors | {"thickness": 1}, **line)
        for name, dash in REFERENCES.items():
            if len(values := results.value[results["labels.control"] == name]):
                line = {"x": [steps[0], steps[-1]], "y": [values.mean()] * 2, "mode": "lines"}
                draw(name, row, column, line={"color": "grey", "dash": dash, "width": 1}, **line)

figure.update_xaxes(type="log", tickvals=steps)
figure.update_xaxes(title="Training step", row=len(panels))
figure.update_layout(
    template="simple_white",
    width=900,
    height=900,
    legend={"orientation": "h", "y": 1.04, "yanchor": "bottom"},
    margin={"l": 70, "r": 10, "t": 70, "b": 50},
)
figure.write_html("architectures.html")
