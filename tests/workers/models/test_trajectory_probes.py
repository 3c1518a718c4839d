"""Probes of the state's components, on a real RNN whose weights are set by hand."""

import pytest
import torch

from evaluation.models.scratch import Scratch
from simulators.point_mass.world import PointMass
from tests.fixtures.models import metric, run_in_memory
from workers.models.scratch.position_model import PositionNetwork

WORLD = PointMass(dt=(0.1,), dimensions=(2,))


@torch.no_grad()
def differencing_network(spec):
    """Holds the position and its first two differences, at a scale where tanh is linear."""
    model = PositionNetwork.open(spec, WORLD, 0, "cpu", lambda: None)
    for weights in model.network.parameters():
        weights.zero_()
    [cell], one = model.network.cells, torch.eye(2)
    model.network.encoder.projection.weight[:2, :2] = 1e-4 * one
    cell.weight_ih_l0[:6, :2] = one.repeat(3, 1)
    cell.weight_hh_l0[2:6, :2] = -one.repeat(2, 1)
    cell.weight_hh_l0[4:6, 2:4] = -one
    return model


@pytest.mark.parametrize("window", [None, 1])
def test_a_probe_reads_the_whole_state_unless_the_network_sees_only_one_position(window, tmp_path):
    spec = Scratch(architecture="rnn", size="tiny", window=window)
    probe = {"kind": "probe", "n": 60, "samples": 60, "dev_items": 20, "splits": "id, ood_mag"}
    values = {"world": WORLD, "model": spec, "diagnostics": [probe]}
    run = run_in_memory(values, differencing_network(spec), tmp_path)
    assert metric(run, "r2", quantity="x").value > 0.9999
    if window:
        assert metric(run, "r2", quantity="acceleration_x").high < 0.9
    else:
        assert metric(run, "r2").low > 0.9999 and metric(run, "r2").n == 60
    assert metric(run, "r2", control="last observation alone", quantity="x").value > 0.9999
    assert metric(run, "r2", control="last observation alone").value < 0.9
    assert metric(run, "r2", control="shuffled labels").value < 0.3
    # The shifts of the questions do not apply to trajectories, which must not pass for shifted.
    shifted = metric(run, "r2", "ood_mag")
    assert shifted.value is None and "no trajectories" in shifted.note
