"""A figure's CSV file, its lines of Python, and its colours."""

import csv
import io
import json
import re
from itertools import combinations

import numpy as np
import pytest
from fastapi.testclient import TestClient

import worldlab
from app.figures import data
from app.figures.looks import COLOURS, with_looks
from app.offline import STATIC
from app.web import create_app
from evaluation.analysis import colours
from evaluation.analysis.configurations import Configuration, RunRecord
from store import results, shares, tokens
from store.database import Database
from tests.app.test_pages import page
from tests.app.test_study_views import CURVE, GRID, LEARNERS, launch, study
from tests.fixtures import labs
from worldlab._figures import style, to_plotly

NAME = '=1+1"); raise SystemExit  # </textarea>\\'


def rows(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"), newline="")))


def drawn_again(figure):
    """Executes the lines that the figure offers."""
    names = {}
    exec(figure.select_one("textarea").text.removesuffix("figure.show()"), names)
    return names["figure"]


@pytest.fixture
def study_id(sqlite_database, client, monkeypatch):
    """The study's second world has only its second model, which is the first in its view."""
    monkeypatch.setenv("WORLDLAB_HOME", str(sqlite_database.settings.home))
    monkeypatch.setattr("httpx2.get", lambda url, timeout, **more: client.get(str(url), **more))
    lines = [{"title": NAME, "where": {"model.name": "naive_mle"}}]
    lines += [{"where": {"model.name": "structure_mle"}}]
    view = CURVE | {"title": NAME, "show": "plot", "rows": lines, "where": {"world.objects": 2}}
    other = GRID | {"world": {"kind": "lever", "objects": 3}, "models": LEARNERS[1:], "seeds": [0]}
    declared = study(view, name=NAME, grid=None, grids=[GRID, other])
    study_id = launch(sqlite_database, declared)[0].study_id
    labs.work(sqlite_database)
    return study_id


def test_every_figure_has_the_same_values_as_csv_and_in_python(study_id, client, sqlite_database):
    run_id = labs.launch(sqlite_database, model={"kind": "baseline", "name": "coast"})
    labs.work(sqlite_database)
    overview = f"/studies/{study_id}"
    asked = f"{overview}?y=tv_success&x=method.samples&unused=%22%5C"
    for address in (overview, asked, f"/runs/{run_id}", f"/runs/{run_id}/items/1"):
        plots = page(client.get(address)).select("figure:has(lab-figure)")
        for figure in (plots[0], *plots[1:][-1:]):
            shown = json.loads(figure.select_one("lab-figure")["data-figure"])
            again = drawn_again(figure)
            assert again.to_json() == to_plotly(shown).to_json()
            saved = rows(client.get(figure.select_one(".saves a")["href"]).text)
            if series := shown.get("series"):
                assert [list(t.y) for t in again.data if t.name] == [line["y"] for line in series]
                heights = ["" if y is None else str(y) for line in series for y in line["y"]]
                assert [row["y"] for row in saved] == heights

    with sqlite_database.read() as session:
        records = results.records(session, study_id)
    saved = rows(client.get(f"{overview}?figure=view-0.csv").text)
    mine = [row for row in saved if row["series"] == f"'{NAME}"]
    pooled = {
        r["settings"]["method.samples"]: [r["value"], r["low"], r["high"]]
        for r in records
        if (r["metric"], r["model"][:5], len(r["seeds"])) == ("tv", "Naive", 2)
    }
    assert {int(r["x"]): [float(r[key]) for key in ("y", "low", "high")] for r in mine} == pooled
    assert [row["interval"] for row in saved] == ["95% interval"] * 4 + [""] * 2
    local = worldlab.figure(overview, "view-0")
    assert local.to_json() == worldlab.figure(f"http://localhost{overview}", "view-0").to_json()

    by_model = {"Naive": set(), "Structure": set()}
    for element in page(client.get(overview)).select("lab-figure"):
        for line in json.loads(element["data-figure"]).get("series", ()):
            name = line["name"].replace(NAME, "Naive").title()
            for model in (model for model in by_model if model in name):
                by_model[model].add(line["look"]["colour"])
    assert by_model == {"Structure": {0}, "Naive": {1}}
    assert local.data[0].line.color == style.COLOURS[1]

    for arguments, message in [
        ((overview, "other"), "page: .* no figure 'other'. It has: .*'view-0'"),
        (("/studies/none", "view-0"), "page: There is no such study"),
        (("studies", "view-0"), "page: give"),
        (("/events", "view-0"), "page: .* not a page"),
        (("/healthz", "view-0"), "page: it is not a page"),
    ]:
        with pytest.raises(ValueError, match=message):
            worldlab.figure(*arguments)
    assert "figure: give" in client.get(f"{overview}?figure=view-0").text


def test_the_lines_work_with_a_token_and_with_a_share_link(sqlite_database, monkeypatch):
    run_id = labs.launch(sqlite_database)
    labs.work(sqlite_database)
    with sqlite_database.write() as session:
        token, link = tokens.create(session, "me"), shares.create(session, run_id=run_id).token
    settings = sqlite_database.settings.model_copy(update={"require_sign_in": True})
    lab = TestClient(create_app(Database(settings)), "http://localhost", follow_redirects=False)
    monkeypatch.setattr("httpx2.get", lambda url, timeout, **more: lab.get(str(url), **more))
    shared = drawn_again(page(lab.get(f"/s/{link}/runs/{run_id}")).figure)
    signed = page(lab.get(f"/runs/{run_id}", headers={"Authorization": f"Bearer {token}"})).figure
    assert token not in str(signed) and shared.data
    monkeypatch.setenv("WORLDLAB_TOKEN", token)
    assert drawn_again(signed).to_json() == shared.to_json()
    assert lab.get(signed.select_one(".saves a")["href"]).status_code == 401


def test_an_interval_keeps_its_true_ends_and_its_name():
    line = {"name": "a", "x": [0], "y": [0.5], "low": [-0.1], "high": [0.9], "style": "path"}
    figure = {"title": "Error", "y_log": True, "x_ticks": [[0, "@small"]], "series": [line]}
    [row] = rows(data.as_csv(figure))
    assert (row["x_label"], row["low"], row["interval"]) == ("'@small", "-0.1", "95% interval")
    assert 0.49 < to_plotly(figure).data[0].error_y.arrayminus[0] < 0.5  # it ends above zero
    for said in ({"interval": "quartiles"}, {"caption": "Median and quartiles of the answers."}):
        assert rows(data.as_csv(figure | said))[0]["interval"] == "quartiles"


CITY = {"x": [0, 5], "y": [1, 7], "names": ["A", "B"], "streets": [[0, 1]], "credit": "c"}
SHEET = {"name": "p", "used": [], "false": [{"start": 1, "end": 0}]}
LEVER = {"objects": [{"mass": 2, "side": "R"}], "latent": [[1, 0.5]], "true": 0.25}
GRAPH = {
    "name": "p",
    "nodes": [{"label": "q"}],
    "edges": [{"source": 0, "target": 0, "label": "+"}],
}
CLOUD = {"name": "p", "corners": [], "groups": [{"colour": [1, 2, 3], "x": [4], "y": [5]}]}
ORBIT = {"name": "p", "path": [[1, 2]], "true": [[3, 4]], "predicted": [[5, None]]}


@pytest.mark.parametrize(
    ("figure", "line"),
    [
        ({"maps": [{"name": "p", "x": [1, 2], "y": [3, 4], "z": [[5, 6], [7, 8]]}]}, "p,2,3,6,,"),
        ({"graphs": [GRAPH]}, "p,edge,0,0,'+,False,,"),
        ({"boards": [{"cells": "." * 10 + "w", "last": 10}]}, ",c2,white,False,False,True"),
        ({"arrows": [ORBIT]}, "p,1,2,3,4,5,"),
        ({"clouds": [CLOUD]}, "p,,4,5,1,2,3"),
        ({"levers": [LEVER]}, "1,true probability,,,L,0.25"),
        ({"atlas": CITY | {"sheets": [SHEET]}}, "p,false street,B,A,5,7,0,1,c"),
        ({"rows": [["", "b"], ["=c", "d"]]}, "'=c,d"),
    ],
)
def test_every_shape_has_a_csv_file(figure, line):
    text = data.as_csv(figure)
    assert line in text.splitlines()
    assert len({len(row) for row in csv.reader(io.StringIO(text))}) == 1


def test_a_line_through_a_familys_sizes_has_the_colour_of_its_first():
    def numbered(*labels):
        blank = RunRecord._make([None] * len(RunRecord._fields))
        members = [Configuration([blank._replace(model_label=label)]) for label in labels]
        colours.assign(members, labels)
        return members

    tiny, small, lstm = numbered("Transformer · tiny", "Transformer · small", "LSTM, 2 layers")
    lines = [tiny], [small], [lstm], [tiny, small], [tiny, lstm]
    assert [colours.of(line).get("group") for line in lines] == [0, 2, 1, 0, None]
    assert colours.of(numbered("LSTM · tiny", "LSTM · small")) == colours.of(numbered("A")) == {}


@pytest.mark.parametrize("groups", [[None] * 8, [3] * 8, [None, 0, 0, 1, 9, None, 1, 2]])
@pytest.mark.parametrize(("kind", "mark"), [("line", "dash"), ("path", "symbol")])
def test_lines_differ_by_more_than_colour(groups, kind, mark):
    series = [{"style": kind} | ({} if group is None else {"group": group}) for group in groups]
    looks = [line["look"] for line in with_looks({"series": series})["series"]]
    assert len({look[mark] for look in looks}) == len(groups)
    for look, group in zip(looks, groups, strict=True):
        assert group is None or look["colour"] == group % COLOURS


def test_no_two_of_many_lines_look_the_same():
    series = [{"style": "line", "group": group} for group in (0, 1, 8, 9, 2, 3, 4, 5, 6)]
    looks = [line["look"] for line in with_looks({"series": series})["series"]]
    assert len({(look["colour"], look["dash"]) for look in looks}) == len(series)


# Machado, Oliveira and Fernandes (2009), at full severity, in linear RGB.
VISION = {
    "normal": np.eye(3),
    "protanopia": [
        [0.152286, 1.052583, -0.204868],
        [0.114503, 0.786281, 0.099216],
        [-0.003882, -0.048116, 1.051998],
    ],
    "deuteranopia": [
        [0.367322, 0.860646, -0.227968],
        [0.280085, 0.672501, 0.047413],
        [-0.011820, 0.042940, 0.968881],
    ],
    "tritanopia": [
        [1.255528, -0.076749, -0.178779],
        [-0.078411, 0.930809, 0.147602],
        [0.004733, 0.691367, 0.303900],
    ],
}
# The two matrices of Ottosson's Oklab, in which distances follow perceived differences.
CONES = [
    [0.412221, 0.536333, 0.051446],
    [0.211903, 0.680700, 0.107397],
    [0.088302, 0.281719, 0.629979],
]
OKLAB = [
    [0.210454, 0.793618, -0.004072],
    [1.977998, -2.428592, 0.450594],
    [0.025904, 0.782772, -0.808676],
]
OKABE_ITO = "#e69f00 #56b4e9 #009e73 #f0e442 #0072b2 #d55e00 #cc79a7 #000000"


def linear(colour):
    shares = np.array(list(bytes.fromhex(colour[1:]))) / 255
    return np.where(shares <= 0.04045, shares / 12.92, ((shares + 0.055) / 1.055) ** 2.4)


def least_difference(palette, vision):
    seen = (np.clip(vision @ linear(colour), 0, 1) for colour in palette)
    places = [OKLAB @ np.cbrt(CONES @ colour) for colour in seen]
    return min(np.linalg.norm(first - second) for first, second in combinations(places, 2))


@pytest.mark.parametrize("theme", [":root {", ':root[data-theme="dark"] {'])
def test_colour_blind_readers_tell_the_colours_apart(theme):
    sheet = (STATIC / "style.css").read_text().partition(theme)[2].partition("}")[0]
    palette = re.findall(r"--series-\d: (#\w{6})", sheet)
    assert len(palette) == COLOURS and ("dark" in theme or tuple(palette) == style.COLOURS)
    accepted = min(least_difference(OKABE_ITO.split(), vision) for vision in VISION.values())
    assert min(least_difference(palette, vision) for vision in VISION.values()) > 0.11 > accepted
    assert least_difference(["#d62728", "#2ca02c"], VISION["deuteranopia"]) < accepted
    surface, *lines = (
        linear(colour) @ [0.2126, 0.7152, 0.0722] + 0.05
        for colour in (re.search(r"--surface: (#\w{6})", sheet)[1], *palette)
    )
    assert min(max(line / surface, surface / line) for line in lines) >= 3  # WCAG, for graphics
