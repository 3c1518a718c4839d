"""Activations, edits, and the methods that use them, on real architectures."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from evaluation.activations import ActivationEdit
from evaluation.protocols import ReadOut
from evaluation.specs import RunSpec
from simulators.prefix_sets import PrefixSet
from tests.fixtures.checkpoints import CONFIGS
from tests.fixtures.labs import spec
from tests.fixtures.models import metric, run_in_memory
from tests.workers.models.test_training import EXAMPLES, logits, train
from workers.models.hf.objective import guided_losses
from workers.models.hf.text import Encoded
from workers.models.inference.forward import ActivationHook, Reading

PROMPTS = [example.prompt for example in EXAMPLES[:4]]
QUICK = {"steps": 2, "batch_size": 2, "dev_items": 2, "dev_checks": 1}


@pytest.mark.parametrize("name", CONFIGS)
def test_activations_are_those_of_the_last_prompt_token_whatever_the_batch(name, open_model):
    model, network = open_model(name), open_model(name, fast=False).base.network
    together = model.activations(PrefixSet.whole(PROMPTS))
    assert together.shape == (len(model.base.blocks), 4, 32)
    for index, ids in enumerate(
        model.format.encode_prompts(list(map(model.format.render, PROMPTS)))
    ):
        states = network(torch.tensor([ids]), output_hidden_states=True).hidden_states
        first_block = states[-len(model.base.blocks) - (name == "mamba")]
        np.testing.assert_allclose(together[0, index], first_block[0, -1], atol=1e-3)


def test_neurons_are_read_and_edited_whichever_adapter_was_attached_before(open_model, tmp_path):
    untuned = open_model()
    tuned = train(untuned, tmp_path, steps=1)
    tokens = PrefixSet.whole([(0, 1)])
    width = untuned.base.network.config.intermediate_size
    edit = ActivationEdit([2], {0: np.ones((1, width))}, "neurons")
    for model, earlier in ((tuned, untuned), (untuned, tuned)):
        reader = model.as_sequence_model(("a", "b"))
        for site, change in (("neurons", None), ("logits", edit)):
            logits(earlier)
            after_the_other = reader.activations(tokens, site, change)
            np.testing.assert_array_equal(after_the_other, reader.activations(tokens, site, change))
        assert not np.allclose(after_the_other, reader.activations(tokens, "logits"))


@pytest.mark.parametrize("fast", [True, False])
def test_the_last_token_is_read_under_any_padding(fast, open_model):
    base = open_model(fast=fast).base
    embedding = base.network.get_input_embeddings()
    embedding.weight[:, 0] = torch.arange(len(embedding.weight))
    tap = ActivationHook(embedding)
    base.read(Reading([[11, 13], [3, 5], [3, 5, 7, 11, 13]], [[1], [1], [4]], [tap]))
    assert tap.value[:, 0].tolist() == [13, 5, 13]


def test_the_read_out_sees_the_prompt_and_never_the_answer(open_model):
    model = open_model()
    weights, targets = np.random.default_rng(0).normal(size=(32, 2)), np.zeros((4, 2))
    read_out = ReadOut(1, weights, np.zeros(2), targets, 1.0)
    expected = ((model.activations(PrefixSet.whole(PROMPTS))[1] @ weights) ** 2).mean(axis=1).sum()
    batch = model.format.encode_examples(EXAMPLES[:4])
    for examples in (batch, [Encoded(e.prompt, [9] * (n + 1)) for n, e in enumerate(batch)]):
        _, added = guided_losses(model.base, examples, read_out, range(4))
        assert added.item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("checkpointing", [False, True])
def test_the_added_loss_makes_its_targets_readable(checkpointing, open_model, tmp_path):
    weights, targets = np.eye(32)[:, :1], np.full((12, 1), 20.0)
    errors = []
    for weight in (0.0, 1.0):
        read_out = ReadOut(0, weights, np.zeros(1), targets, weight)
        tuned = train(
            open_model(),
            tmp_path,
            steps=12,
            read_out=read_out,
            gradient_checkpointing=checkpointing,
        )
        errors.append(np.abs(tuned.activations(PrefixSet.whole(PROMPTS))[0, :, 0] - 20).mean())
    assert errors[1] < 0.7 * errors[0]


@pytest.mark.parametrize("name", ["llama", "opt", "gpt2", "qwen"])
def test_an_edit_scales_its_neurons_and_leaves_the_base_intact(name, open_model, tmp_path):
    model, reference = open_model(name), open_model(name, fast=False)
    before = logits(model)
    layers = model.base.down_projections.names()
    model.with_scaled_neurons([[1, 5]] * len(layers), 3).save_edit(tmp_path)

    def scale(_, inputs):
        inputs[0][..., [1, 5]] *= 3

    for layer in layers:
        reference.base.network.get_submodule(layer).register_forward_pre_hook(scale)
    edited = logits(model.with_edit(tmp_path))
    torch.testing.assert_close(edited, logits(reference), atol=1e-3, rtol=0)
    assert not torch.allclose(edited, before, atol=0.01) and torch.equal(logits(model), before)


def test_kernel_edit_reports_its_size_and_tests_its_controls(open_model, tmp_path):
    model = open_model(max_new_tokens=4)
    before = logits(model)
    method = {"kind": "kernel_edit", "columns": 3, "samples": 12, "dev_items": 2, "scales": "4"}
    run = run_in_memory(spec(method=method), model, tmp_path)
    stored = load_file(run.kept("edit") / "edit.safetensors")
    largest = max(tensor.abs().max() for name, tensor in stored.items() if name.endswith("delta"))
    assert metric(run, "entries_changed", "weights").value == 2 * 3 * 32
    assert metric(run, "max_change", "weights").value == pytest.approx(largest.item())
    unedited = [item.output for item in run.items if item.labels == {"control": "unedited"}]
    assert unedited == [item.output for item in run_in_memory(spec(), model, tmp_path).items]
    assert metric(run, control="random columns").n == 4 and torch.equal(logits(model), before)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_max_change_bounds_a_kernel_edit_and_its_control(open_model, tmp_path, precision):
    model = open_model(max_new_tokens=1, precision=precision)
    method = {"kind": "kernel_edit", "columns": 3, "samples": 12, "dev_items": 2, "scales": "4"}
    run = run_in_memory(spec(method=method | {"max_change": 0.0027}, n=1), model, tmp_path)
    assert 0.002 < metric(run, "max_change", "weights").value <= 0.0027
    for name in ("edit", "control-edit"):
        stored = load_file(run.kept(name) / "edit.safetensors")
        deltas = [tensor for key, tensor in stored.items() if key.endswith("delta")]
        assert 0.002 < max(delta.abs().max().item() for delta in deltas) <= 0.0027
    columns = [[0, 1], [2, 3]]
    free, loose = (model.with_scaled_neurons(columns, 4, bound) for bound in (None, 100))
    assert torch.equal(logits(free), logits(loose))


def test_the_control_of_probe_guided_is_plain_lora_continued(open_model, tmp_path):
    model, first = open_model(max_new_tokens=4), spec(method={"kind": "lora"} | QUICK)
    ancestors = [(RunSpec.model_validate(first), run_in_memory(first, model, tmp_path))]
    guided, plain = (
        run_in_memory(spec(method=method | QUICK), model, tmp_path, ancestors)
        for method in ({"kind": "probe_guided", "probe_samples": 12}, {"kind": "lora"})
    )
    folders = plain.kept("adapter"), guided.kept("control-adapter"), guided.kept("adapter")
    continued, control, own = (logits(model.with_trained(folder)) for folder in folders)
    assert torch.equal(control, continued) and not torch.equal(own, continued)
    assert metric(guided, control="plain LoRA").n == 4


@pytest.mark.parametrize(
    "method",
    [
        {"kind": "scratchpad"} | QUICK,
        {"kind": "stepwise"} | QUICK | {"dev_items": 4},
        {"kind": "selective", "threshold_items": 3} | QUICK,
        {"kind": "linear_head", "samples": 60, "dev_items": 60},
    ],
    ids=lambda method: method["kind"],
)
def test_methods_run_on_all_tasks_beside_a_probe(method, open_model, tmp_path):
    diagnostics = [{"kind": "accuracy", "n": 6, "splits": "id"}]
    diagnostics.append({"kind": "probe", "n": 10, "splits": "id", "samples": 12, "dev_items": 10})
    values = spec(method=method, world="point_mass", diagnostics=diagnostics)
    run = run_in_memory(values, open_model(max_new_tokens=6), tmp_path)
    assert metric(run).n == 6 and metric(run, "r2", control="random weights").n == 10
    assert not any(name.startswith("checkpoint") for name in run.folders)
