"""Load a study's results as a DataFrame, and draw a figure for a paper.

    python paper_figure.py                          # runs the study in the local lab, if need be
    python paper_figure.py https://lab.example.org  # reads it from that lab, with $LAB_TOKEN

Open `figure.html`; its camera button saves the figure as SVG.
"""

import os
import sys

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
        "methods": [{"kind": "fit", "samples": samples} for samples in (10, 30, 100, 300, 1000)],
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
print(table.head(8).T.to_string())
