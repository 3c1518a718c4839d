"""The most expensive requests that the lab's limits allow, for each route that takes input."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any

from evaluation.forecast import MAX_OBJECTS as FORECAST_OBJECTS
from evaluation.forecast import MAX_STEPS as FORECAST_STEPS
from evaluation.methods.training import MAX_SAMPLES
from simulators.automata.dfa import MAX_STATES
from simulators.automata.dot_syntax import MAX_DOT_CHARACTERS
from simulators.point_mass.scene import MAX_OBJECTS, MAX_STEPS
from simulators.taxi.files import MAX_NODES, MAX_ROWS
from store.uploads import MAX_UPLOAD_BYTES, id_of

CROWDED = {"kind": "point_mass", "objects": [7, 7], "ood_objects": [8, 8], "steps": [150, 150]}
CROWDED |= {"ood_steps": [151, 200]}
LARGEST_CITY = {"kind": "taxi", "size": 70}
WEIGHTS_MB = 500
"""The size of the stand-in for a run's weights. No limit applies to real ones."""


@dataclass(frozen=True)
class Case:
    """One request to send to a route, and the response to expect."""

    name: str = ""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """Arguments for the HTTP client. Texts in `params` and `data` may name ids like `{run_id}`."""
    path: Mapping[str, str] = field(default_factory=dict)
    """Values for the path's parameters, which replace the default ones."""
    at_once: int = 1
    status: int | None = None
    """The expected status. By default any status below 400 is accepted."""
    read_seconds: float | None = None
    """How many seconds to read an endless or very long response."""


def scene(objects: int, steps: int) -> dict[str, Any]:
    """Returns a scene of balls in a box, which collide again and again."""
    bodies = [
        {"id": f"o{n}", "mass": 1, "radius": 0.4, "position": [n % 8 + 1, n // 8 + 1]}
        | {"velocity": [n % 3 - 1, n % 5 - 2], "force": [0, 0]}
        for n in range(objects)
    ]
    walls = {"low": [0, 0], "high": [10, 10]}
    return {"dt": 0.01, "steps": steps, "walls": walls, "objects": bodies}


def _largest_dot() -> bytes:
    lines = ["digraph {", "__start0 -> s0;", "s0 [shape=doublecircle];"]
    size = sum(map(len, lines)) + 10
    for number in range(100 * MAX_STATES):
        symbol, state = divmod(number, MAX_STATES)
        line = f's{state} -> s{(state * (symbol + 1) + 1) % MAX_STATES} [label="{symbol}"];'
        if (size := size + len(line) + 1) > MAX_DOT_CHARACTERS:
            break
        lines.append(line)
    return "\n".join([*lines, "}"]).encode()


def largest_map() -> tuple[bytes, bytes]:
    """Returns the edges and nodes of the largest map. Streets repeat to reach the row limit."""
    width = 100
    nodes = [f"{n},{40 + n // width / 1000:.7f},{n % width / 1000:.7f}" for n in range(MAX_NODES)]
    streets = [
        f"{n},{end},no"
        for n in range(MAX_NODES)
        for end in (n + 1, n + width - 1, n + width, n + width + 1)
        if end < MAX_NODES and abs(end % width - n % width) <= 1
    ]
    edges = ["from,to,oneway", *islice(cycle(streets), MAX_ROWS)]
    return "\n".join(edges).encode(), "\n".join(["node,lat,lon", *nodes]).encode()


def _upload(name: str, content: bytes, field: str = "file") -> dict[str, Any]:
    return {"files": {field: (name, content)}}


def cases(bundle: bytes) -> dict[str, list[Case]]:
    """Returns the cases by method and path. Other routes take only ids, of the largest run."""
    dot, empty_lines = _largest_dot(), b"\n" * MAX_UPLOAD_BYTES
    baselines = [{"kind": "baseline", "name": "coast", "order": n} for n in range(1, 11)]
    grid = {"world": "point_mass", "models": baselines, "seeds": list(range(200))}
    listed = [{"world": {"kind": "lattice", "length": 8 + n % 400}, "model": "oracle", "seed": n}
              for n in range(2000)]  # fmt: skip
    crowded = {"world": CROWDED, "model": "oracle"}
    answers = {"world": "point_mass", "model": {"kind": "outputs", "file": id_of(empty_lines)}}
    automaton = {"world": {"kind": "automaton", "file": id_of(dot)}, "model": "oracle"}
    form = {"model.0": "oracle", "method.zero_shot": "on"}
    tokens = form | {"diagnostic.next_token": "on"}
    questions = form | {"world": "point_mass", "diagnostic.accuracy": "on"}
    crowded_form = questions | {"world.point_mass.objects": "7", "world.point_mass.steps": "150"}
    crowded_form |= {"world.point_mass.ood_objects": "8", "world.point_mass.ood_steps": "200"}
    many_models = questions | {f"model.{n}": "hf" for n in range(100)}
    many_models |= {f"model.{n}.hf.name": f"lab/model-{n}" for n in range(100)}
    many_models |= {"seeds": ", ".join(map(str, range(20)))}
    dot_form = _upload("a.dot", dot, "world.automaton.file")
    dot_form["data"] = tokens | {"world": "automaton"}
    city_form = form | {"world": "taxi", "world.taxi.size": "70", "diagnostic.routes": "on"}
    edges, nodes = largest_map()
    on_map = {"kind": "taxi", "edges": id_of(edges), "nodes": id_of(nodes)}
    map_files = {"world.taxi.edges": ("edges.csv", edges), "world.taxi.nodes": ("nodes.csv", nodes)}
    map_form = {"files": map_files, "data": form | {"world": "taxi", "diagnostic.routes": "on"}}
    no_longer_scenes = {name: value for name, value in CROWDED.items() if name != "ood_steps"}
    forecast = {"model": "oracle", "scene": scene(FORECAST_OBJECTS, FORECAST_STEPS)}
    split = {"n": MAX_SAMPLES, "world": json.dumps({"kind": "point_mass"})}
    of_study = {"params": {"study": "{study_id}", "tolerance": "0.1"}}
    of_large_study = {"params": {"study": "{large_study_id}"}}
    large_study = Case("2,000 runs", path={"study_id": "{large_study_id}"})
    # At the start, each of the city's nodes can be played.
    explored = Case(
        "the largest city", path={"run_id": "{explored_id}", "token": "{explored_token}"}
    )
    return {
        "POST /api/v1/uploads": [
            Case("32 MB", _upload("empty.jsonl", empty_lines)),
            Case("DOT", _upload("a.dot", dot)),
            Case("a map's edges", _upload("edges.csv", edges)),
            Case("a map's nodes", _upload("nodes.csv", nodes)),
        ],
        "POST /api/v1/runs": [
            Case("crowded point masses", {"json": crowded}),
            Case("32 MB of empty lines as answers", {"json": answers}, status=422),
            Case("the largest DOT file", {"json": automaton}),
            Case("the largest city", {"json": {"world": LARGEST_CITY, "model": "oracle"}}),
            Case("the largest map", {"json": {"world": on_map, "model": "oracle"}}),
            Case("no ood_steps", {"json": crowded | {"world": no_longer_scenes}}, status=422),
            Case("1 MB of numbers", {"json": {"world": [0] * 300_000}}, status=422),
        ],
        "POST /api/v1/studies": [
            Case("a grid of 2,000 runs", {"json": {"name": "Grid", "grid": grid}}),
            Case("a list of 2,000 runs", {"json": {"name": "List", "runs": listed}}),
        ],
        "PATCH /api/v1/studies/{study_id}": [
            Case("2,000 runs", {"json": {"description": "x" * 2000}}, large_study.path)
        ],
        "POST /api/v1/studies/{study_id}/runs": [
            Case("a list of 2,000 runs", {"json": {"runs": listed}}, large_study.path)
        ],
        "POST /api/v1/studies/{study_id}/seeds": [
            Case("too many", {"json": {"seeds": list(range(1000))}}, large_study.path, status=422)
        ],
        "POST /api/v1/studies/{study_id}/diagnostics": [
            Case("4,000 runs", {"json": {"diagnostic": "force_law"}}, large_study.path)
        ],
        "POST /api/v1/studies/{study_id}/cancel": [large_study],
        "POST /api/v1/studies/{study_id}/retry": [large_study],
        "POST /api/v1/studies/{study_id}/archive": [
            Case("", {"params": {"archived": "false"}}, large_study.path)
        ],
        "POST /studies/{study_id}/manage": [
            Case("", {"data": {"action": "cancel"}}, large_study.path)
        ],
        "POST /api/v1/reports": [Case("crowded point masses", {"json": crowded})],
        "POST /launch/preview": [
            Case("the largest DOT file", dot_form),
            Case("crowded point masses", {"data": crowded_form}),
            Case("the largest city", {"data": city_form}),
            Case("the largest map", map_form),
            Case("2,000 runs", {"data": many_models}),
        ],
        "POST /launch": [
            Case("crowded point masses", {"data": crowded_form | {"action": "launch"}}),
            Case("100 models", {"data": many_models}),
        ],
        "POST /api/v1/simulate": [
            Case("the largest scene", {"json": scene(MAX_OBJECTS, MAX_STEPS)}, at_once=3)
        ],
        "POST /demo/shipped": [Case("the largest scene", {"json": {"scene": forecast["scene"]}})],
        # It is checked in full, and then refused because no worker is there to answer it.
        "POST /demo/predictions": [
            Case("", {"json": forecast, "params": {"tab": "a"}}, status=422)
        ],
        "GET /runs/{run_id}/explorer": [explored],
        "GET /s/{token}/runs/{run_id}/explorer": [explored],
        "GET /demo/predictions/{prediction_id}": [Case(status=404)],
        "GET /api/v1/splits/{split}.jsonl": [Case("", {"params": split}, read_seconds=3)],
        "GET /": [
            Case("another tolerance", of_study),
            Case("2,000 runs", of_large_study),
            Case("the largest city", {"params": {"world": "{city_key}"}}),
            Case("120 at once", {"params": {"study": "{study_id}"}}, at_once=120),
        ],
        "GET /api/v1/table.{form}": [Case("", of_study), Case("2,000 runs", of_large_study)],
        "GET /studies/{study_id}": [Case(), large_study],
        "GET /api/v1/studies/{study_id}": [large_study],
        "GET /api/v1/studies/{study_id}/overview.html": [large_study],
        "GET /api/v1/runs": [Case("", {"params": {"limit": 200}})],
        "GET /api/v1/runs/{run_id}/items": [Case("", {"params": {"limit": 1000}})],
        "GET /api/v1/runs/{run_id}/files/{name}.zip": [
            Case(f"{WEIGHTS_MB} MB", path={"run_id": "{small_id}"}, at_once=3)
        ],
        "GET /compare": [Case("", {"params": [("run", "{run_id}"), ("run", "{other_run_id}")]})],
        "GET /runs": [Case("", {"params": {"sort": "score", "q": "a"}})],
        "GET /events": [Case(read_seconds=0)],
        "GET /s/{token}/events": [Case(read_seconds=0)],
        "POST /api/v1/bundles": [Case("", _upload("a.zip", bundle))],
        "POST /bundles": [
            Case("32 MB that is no bundle", _upload("a.zip", empty_lines), status=422)
        ],
        "POST /bundled/{name}": [Case(path={"name": "leverworlds"})],
        "POST /cells": [Case("", {"data": {"row": "{run_id}", "column": "{other_run_id}"}})],
        "POST /{subjects}/{key}/share": [Case("", {"data": {"revoke": ""}})],
        "POST /sign-in": [Case("", {"data": {"token": "x" * 1_000_000}}, status=401)],
        "POST /api/v1/runs/{run_id}/retry": [Case(status=409)],
        "POST /runs/{run_id}/rescore": [Case("", {"data": {"key": ""}})],
        "POST /runs/{run_id}/retry": [Case(status=409)],
        "POST /runs/{run_id}/report": [Case("", {"data": {"key": ""}}, {"run_id": "{small_id}"})],
        "POST /api/v1/runs/{run_id}/archive": [Case("", {"params": {"archived": "false"}})],
        "POST /runs/{run_id}/archive": [Case("", {"data": {"archived": "false"}})],
        "DELETE /api/v1/runs/{run_id}": [Case()],
        "POST /runs/{run_id}/delete": [Case(path={"run_id": "{other_run_id}"})],
    }
