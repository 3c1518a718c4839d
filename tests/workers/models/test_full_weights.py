import pytest
import torch

from evaluation.diagnostics.probes.probe import Probe
from evaluation.diagnostics.probes.reporting import BASE
from evaluation.kinds import Subject
from evaluation.memory_workspace import MemoryWorkspace
from evaluation.protocols import snapshot_name
from simulators.kinds import UserError
from tests.workers.models.test_training import EXAMPLES, SAMPLE, WORLD, logits, train
from workers.models.exporting import as_module

ALL = {"weights": None, "learning_rate": 1e-3, "steps": 2, "batch_size": 2}


@pytest.mark.parametrize("name", ["llama", "gpt2", "mamba"])
def test_all_weights_are_trained_in_a_copy_and_can_be_restored(name, open_model, tmp_path):
    model, workspace = open_model(name), MemoryWorkspace(tmp_path)
    before = logits(model)
    trained = train(model, tmp_path, workspace, snapshot_steps=(2,), **ALL)
    assert torch.equal(logits(model), before) and trained.original().base is model.base
    assert trained.loss(EXAMPLES[:2]) < model.loss(EXAMPLES[:2])
    pairs = zip(model.base.network.parameters(), trained.base.network.parameters(), strict=True)
    assert not any(torch.equal(*pair) for pair in pairs)
    trained.save_trained(tmp_path)
    for folder in (tmp_path, workspace.kept(snapshot_name(2))):
        assert torch.equal(logits(model.with_trained(folder)), logits(trained))
    exported = as_module(trained)(torch.tensor([SAMPLE])).logits[0]
    torch.testing.assert_close(exported, logits(trained), atol=1e-4, rtol=1e-4)
    assert BASE in Probe().units(WORLD, Subject(trained, None))


def test_adapters_edits_and_full_training_build_on_each_other(open_model, tmp_path):
    model = open_model()
    before, idle = logits(model), {"learning_rate": 1e-12, "steps": 1}
    tuned = train(model, tmp_path, **ALL)
    torch.testing.assert_close(logits(train(tuned, tmp_path, **idle)), logits(tuned))
    layers = len(tuned.base.blocks)
    changed = train(tuned, tmp_path).with_scaled_neurons([[0, 1, 2]] * layers, 20)
    merged = train(changed, tmp_path, **ALL | idle)
    assert (merged.adapter, merged.edit) == (None, None)
    assert (logits(merged) - logits(changed)).norm() < 1e-3 * (
        logits(changed) - logits(tuned)
    ).norm()
    assert torch.equal(logits(merged.original()), before)
    tuned.save_trained(tmp_path)
    with pytest.raises(UserError, match="do not fit"):
        open_model("gpt2").with_trained(tmp_path)
