"""Items, keys and metrics that were recorded with the first release must stay as they are."""

import json
from unittest.mock import ANY

import pytest

from evaluation.lineage import Lineage
from tests.frozen.cases import DIAGNOSTICS, FOLDER, WORLDS, first_items, measured, run_spec
from tests.frozen.record import lab

# On some processors, a probe of random weights puts one of its 66 or more cases in another class.
CLOSE_CALL = "state_accuracy id control=random weights"
ONE_PREDICTION = 0.016


def frozen(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


@pytest.fixture(scope="module")
def frozen_lab(tmp_path_factory):
    database = lab(tmp_path_factory.mktemp("frozen"))
    yield database
    database.engine.dispose()


@pytest.mark.parametrize("world", WORLDS)
def test_a_world_keeps_its_first_items(world):
    assert first_items(world) == frozen("items")[world]


def test_a_spec_keeps_the_keys_under_which_it_is_stored():
    for diagnostic, cases in frozen("keys").items():
        for case, keys in cases.items():
            spec = run_spec(case, diagnostic)
            assert [spec.world.fingerprint(), Lineage([spec]).configuration_key()] == keys, (
                diagnostic,
                case,
            )


@pytest.mark.parametrize("diagnostic", DIAGNOSTICS)
def test_a_diagnostic_keeps_its_metrics(frozen_lab, diagnostic):
    """A run may report further metrics. A network's figures differ a little between processors."""
    for case, expected in frozen(f"metrics/{diagnostic}").items():
        _, metrics = measured(frozen_lab, case, diagnostic)
        tolerance = 1e-5 if case.endswith(("oracle", "baseline")) else 2e-3
        for name, figures in expected.items():
            if name.startswith(CLOSE_CALL):
                value, _, _, n = figures
                assert metrics[name] == [pytest.approx(value, abs=ONE_PREDICTION), ANY, ANY, n]
                continue
            close = [
                None if figure is None else pytest.approx(figure, rel=tolerance, abs=tolerance)
                for figure in figures
            ]
            assert metrics.get(name) == close, f"{case}: {name}"
