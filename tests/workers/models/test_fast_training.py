import copy

import numpy as np
import pytest
import torch

from evaluation.memory_workspace import MemoryWorkspace
from evaluation.protocols import Interrupted
from simulators.prefix_sets import PrefixSet
from tests.workers.models.test_sequence_models import NETWORKS, WORDS, scratch, trained
from workers.models.scratch import cpu_blocks
from workers.models.training import optimisers


def set_native_bfloat16(monkeypatch, is_native):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": is_native})


def perturbed(model):
    """Makes the biases and the norms' weights matter, as training would."""
    torch.manual_seed(1)
    with torch.no_grad():
        for tensor in model.network.parameters():
            tensor += 0.05 * torch.randn_like(tensor)
    return model


@pytest.mark.parametrize(("positions", "most_plain"), [("learned", 9), ("rotary", 9), ("none", 2)])
def test_the_cpu_block_has_the_plain_layers_outputs_and_gradients(
    positions, most_plain, monkeypatch
):
    monkeypatch.setattr(cpu_blocks, "MAX_PLAIN_POSITIONS", most_plain)
    body = perturbed(scratch(positions=positions)).network.body
    layer, hidden = body.layers[0], torch.randn(3, 7, 64, requires_grad=True)
    rotary, direction = body.rotary_emb(hidden, torch.arange(7)[None]), torch.randn(3, 7, 64)
    fast, plain = (
        (output, torch.autograd.grad(output, [hidden, *layer.parameters()], direction))
        for output in (
            cpu_blocks.block(layer, rotary, hidden),
            layer(hidden, position_embeddings=rotary),
        )
    )
    torch.testing.assert_close(fast, plain, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("values", NETWORKS, ids=str)
def test_bfloat16_rounds_the_gradients_and_leaves_predictions_alone(values, monkeypatch):
    set_native_bfloat16(monkeypatch, True)
    models = [perturbed(scratch(**values, precision=name)) for name in ("float32", "bfloat16")]
    assert models[1].provenance()["precision"] == "bfloat16"
    assert all(map(np.array_equal, *(model.predict(WORDS) for model in models)))

    def fine_tuning_loss(model):
        return sum(hidden[:, 0].sum() for _, hidden in model.features(PrefixSet.whole(WORDS)))

    for loss in (lambda model: model.summed_loss(WORDS), fine_tuning_loss):
        gradients = []
        for model in models:
            weights = list(model.network.parameters())
            parts = torch.autograd.grad(loss(model), weights, materialize_grads=True)
            gradients.append(torch.cat([part.ravel() for part in parts]))
        assert 0 < (gradients[1] - gradients[0]).norm() < 0.05 * gradients[0].norm()


def test_without_native_bfloat16_training_is_in_float32_and_says_so(monkeypatch, tmp_path):
    set_native_bfloat16(monkeypatch, False)
    model = scratch(precision="bfloat16")
    assert model.provenance()["precision"] == "float32"
    results = (trained(start, tmp_path, steps=2).predict(WORDS) for start in (model, scratch()))
    assert all(map(np.array_equal, *results))


def test_muon_takes_the_steps_of_torchs_muon_and_adamw():
    network = scratch().network
    reference, start = copy.deepcopy(network), copy.deepcopy(network.state_dict())
    matrices = optimisers.hidden_matrices(reference)
    assert len(matrices) == 8
    assert all(".layers." in name for name in matrices)
    others = [pair for pair in reference.named_parameters() if pair[0] not in matrices]
    steppers = [
        optimisers.Muon(network, torch.float32),
        torch.optim.Muon(matrices.values(), lr=1e-3, adjust_lr_fn="match_rms_adamw"),
        optimisers.decayed_adamw(others),
    ]
    for _ in range(2):
        for ours, theirs in zip(network.parameters(), reference.parameters(), strict=True):
            ours.grad = torch.randn_like(ours)
            theirs.grad = ours.grad.clone()
        for stepper in steppers:
            stepper.step()
    for name, expected in reference.state_dict().items():
        error = (network.state_dict()[name] - expected).norm()
        # torch orthogonalises in bfloat16.
        assert error <= 0.03 * (name in matrices) * (expected - start[name]).norm(), name


def test_training_with_muon_in_bfloat16_resumes_exactly(monkeypatch, tmp_path):
    class Stops(MemoryWorkspace):
        def advance(self, stage, done):
            if done == 2 and "Resuming after step 2" not in self.lines:
                raise Interrupted

    set_native_bfloat16(monkeypatch, True)
    model, workspace = scratch(precision="bfloat16"), Stops(tmp_path)
    settings = {"steps": 4, "batch_size": 4, "optimiser": "muon"}
    expected = trained(model, tmp_path, **settings).predict(WORDS)
    with pytest.raises(Interrupted):
        trained(model, tmp_path, workspace, **settings)
    resumed = trained(model, tmp_path, workspace, **settings)
    assert all(map(np.array_equal, resumed.predict(WORDS), expected))
    with_adamw = trained(model, tmp_path, **settings | {"optimiser": "adamw"})
    assert not np.allclose(with_adamw.predict(WORDS)[0], expected[0])
