"""Load a study's results as a DataFrame, and draw a figure for a paper.

    python paper_figure.py                          # runs the study in the local lab, if need be
    python paper_figure.py https://lab.example.org  # reads it from that lab, with $LAB_TOKEN

Open `figure.html`; its camera button saves the figure as SVG.
"""

import os
import sys

import plotly.express as px

import worldlab

SEEDS = 10
STUDY = {
    "name": "Structure and sample efficiency",
    "grid": {
        "world": "lever",
        "models": [
            {"kind": "classical", "name": name}
            for name in ("structure_mle", "logistic", "naive_mle")
        ],
        "methods": ["fit"],
        "sweep": {"method.samples": [10, 30, 100, 300, 1000]},
        "diagnostics": ["tv_distance"],
        "seeds": list(range(SEEDS)),
    },
}

if len(sys.argv) > 1:
    table = worldlab.results(STUDY["name"], url=sys.argv[1], token=os.environ.get("LAB_TOKEN"))
else:
    try:
        table = worldlab.results(STUDY["name"])
    except ValueError:  # the lab has no such study yet
        worldlab.run(STUDY)
        table = worldlab.results(STUDY["name"])

# Each row is pooled over seeds, and has the ends of its 95% interval.
rows = table[(table.metric == "tv") & (table.role == "model") & (table.labels == {})]
rows = rows.assign(
    samples=rows["method.samples"].astype(int),
    above=rows.high - rows.value,
    below=rows.value - rows.low,
).sort_values(["samples", "model"])
print(rows.pivot(index="samples", columns="model", values="value").round(3))

figure = px.line(
    rows,
    x="samples",
    y="value",
    error_y="above",
    error_y_minus="below",
    color="model",
    symbol="model",
    log_x=True,
    log_y=True,
    labels={"samples": "Training samples", "value": "Total variation distance", "model": ""},
    template="simple_white",
    width=520,
    height=360,
)
figure.update_xaxes(tickvals=rows.samples.unique())
figure.update_yaxes(tickvals=[0.003, 0.01, 0.03, 0.1, 0.3])
figure.update_layout(
    font={"family": "serif", "size": 14},
    legend={"orientation": "h", "y": 1, "yanchor": "bottom"},
    margin={"l": 60, "r": 10, "t": 40, "b": 50},
)
figure.write_html("figure.html", config={"toImageButtonOptions": {"format": "svg"}})
