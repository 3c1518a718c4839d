"""The trained network that comes with the lab, so that the demo needs no run and no download."""

from pathlib import Path

FOLDER = Path(__file__).parent
SPEC, WEIGHTS, DESCRIPTION = "spec.yaml", "model.safetensors", "model.json"
