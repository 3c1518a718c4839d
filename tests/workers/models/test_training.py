import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

from evaluation.asking import solved_examples
from evaluation.memory_workspace import MemoryWorkspace
from evaluation.methods.lora_coverage import describe_coverage
from evaluation.protocols import TRAINING, Example, Interrupted, LoraWeights, Prompt, TrainingJob
from simulators.kinds import UserError
from simulators.point_mass.world import PointMass
from tests.fixtures.checkpoints import CONFIGS
from workers.models.hf import adapter_learner, sources
from workers.models.hf.objective import answer_reading, summed_loss
from workers.models.hf.text import Encoded
from workers.models.inference.forward import Reading

WORLD = PointMass(preset="simple")
EXAMPLES = solved_examples(WORLD, WORLD.questions("train", 12))
JOB = TrainingJob(TRAINING, EXAMPLES, lambda _: 0.0, 1, LoraWeights(4, 8, ()), 3, 3, 1e-2, seed=0)
SAMPLE = list(range(20, 30))


def train(model, folder, workspace=None, **changes):
    return model.train([replace(JOB, **changes)], workspace or MemoryWorkspace(folder))[0]


def logits(model):
    model.base.use(model.adapter, model.edit)
    with torch.no_grad():
        return model.base.read(Reading([SAMPLE], [range(10)]))


@pytest.mark.parametrize("name", CONFIGS)
def test_the_loss_is_transformers_own_on_the_answer_alone(name, open_model):
    model, network = open_model(name), open_model(name, fast=False).base.network
    total = tokens = 0
    for example in model.format.encode_examples(EXAMPLES[:3]):
        labels = torch.tensor([[-100] * len(example.prompt) + example.answer])
        loss = network(torch.tensor([example.prompt + example.answer]), labels=labels).loss
        total, tokens = total + loss.item() * len(example.answer), tokens + len(example.answer)
    assert model.loss(EXAMPLES[:3]) == pytest.approx(total / tokens, rel=1e-5)


@pytest.mark.parametrize("name", CONFIGS)
def test_fast_training_equals_plain_and_leaves_the_base_intact(name, open_model, tmp_path):
    model = open_model(name)
    before = logits(model)
    plain = logits(train(open_model(name, fast=False), tmp_path, steps=2))
    fast = logits(train(model, tmp_path, steps=2, micro_batch_size=2, gradient_checkpointing=True))
    assert (fast - plain).norm() < 0.01 * (plain - before).norm()
    assert torch.equal(logits(model), before)


def test_a_weight_on_the_first_token_adds_that_token_alone(open_model):
    model = open_model()
    batch = model.format.encode_examples(EXAMPLES[:3])
    firsts = [Encoded(example.prompt, example.answer[:1]) for example in batch]
    with torch.no_grad():
        expected = summed_loss(model.base, batch) + 4 * summed_loss(model.base, firsts)
        weighted = summed_loss(model.base, batch, first_weight=5)
    assert weighted.item() == pytest.approx(expected.item(), rel=1e-5)


def test_the_end_token_is_a_target_even_where_it_is_the_padding_too(open_model, tmp_path):
    reading, targets = answer_reading([Encoded(prompt=[7, 8], answer=[9, 2])])
    assert (reading.sequences, list(reading.positions[0]), targets) == ([[7, 8, 9]], [1, 2], [9, 2])
    for name in ("llama", "neox"):  # with a chat template and without
        model = open_model(name)
        assert model.base.tokenizer.pad_token_id == model.format.end_tokens[0]
        tuned = train(model, tmp_path, examples=[Example("Say it.", "42")], steps=40, batch_size=1)
        [reply] = tuned.generate([Prompt("Say it.", 20)])
        assert (reply.text, reply.cut_off) == ("42", False)


def test_an_open_example_has_no_end_token(open_model):
    text = open_model().format
    closed, opened = text.encode_examples(
        [Example("Say it.", "42", ends) for ends in (True, False)]
    )
    assert closed.answer == [*opened.answer, text.end_tokens[0]]


@pytest.mark.parametrize("cap", [80, 100])
def test_a_cap_that_cuts_answers_is_refused(cap, open_model, tmp_path):
    with pytest.raises(UserError, match=r"10 of 10 answers .* 110 tokens are needed"):
        adapter_learner.refuse_cut_answers([Encoded([1] * 90, [2] * 20)] * 10, cap, "")
    with pytest.raises(UserError, match=r"12 of 12 answers .* Raise method\.max_length"):
        train(open_model(), tmp_path, max_length=cap)


def test_default_targets_reach_every_hybrid_block_and_no_vision_layer(
    open_model, model_folder, tmp_path
):
    workspace = MemoryWorkspace(tmp_path)
    names = list(train(open_model("qwen"), tmp_path, workspace, steps=1).adapter.tensors)
    assert workspace.facts["adapted"] == "4 of 4 attention blocks"
    for block, kind in enumerate(["linear_attn"] * 3 + ["self_attn"]):
        assert any(f"layers.{block}.{kind}." in name for name in names)
    in_files = sources.linear_layers("qwen", None, [model_folder])
    assert any("visual" in name for name in in_files) and not any(
        "visual" in name for name in names
    )
    assert describe_coverage(in_files, ["q_proj", "v_proj"]) == "1 of 4 attention blocks"
    assert describe_coverage(in_files, ["layers.0", "layers.2"]) == "2 of 4 attention blocks"


def test_an_adapter_loads_with_plain_peft_in_a_new_process(open_model, model_folder, tmp_path):
    expected = {}
    for name in ("llama", "qwen"):
        model = open_model(name)
        tuned = train(model, tmp_path)
        (tmp_path / name).mkdir()
        tuned.save_trained(tmp_path / name)
        expected[name] = logits(tuned)
        assert not torch.allclose(expected[name], logits(model), atol=0.1)
        assert torch.equal(logits(open_model(name).with_trained(tmp_path / name)), expected[name])
    script = f"""
import peft, safetensors.torch, torch, transformers
for name in ("llama", "qwen"):
    base = transformers.AutoModelForCausalLM.from_pretrained("{model_folder}/" + name)
    logits = peft.PeftModel.from_pretrained(base, name)(torch.tensor([{SAMPLE}])).logits[0]
    safetensors.torch.save_file({{"logits": logits}}, name + ".safetensors")
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
    for name, ours in expected.items():
        torch.testing.assert_close(
            load_file(f"{name}.safetensors")["logits"], ours, atol=1e-3, rtol=0
        )


def test_an_adapter_whose_names_do_not_match_fails(open_model, tmp_path):
    train(open_model(), tmp_path).save_trained(tmp_path)
    path = tmp_path / "adapter_model.safetensors"
    save_file(
        {k.replace("layers.", "language_model.layers."): v for k, v in load_file(path).items()},
        path,
    )
    with pytest.raises(UserError, match="does not fit"):
        open_model().with_trained(tmp_path).generate([Prompt("Hi", 2)])


def test_nan_loss_names_its_step(open_model, tmp_path, monkeypatch):
    real, factors = adapter_learner.summed_loss, iter([1, 1, float("nan")])
    monkeypatch.setattr(
        adapter_learner, "summed_loss", lambda *given, **more: real(*given, **more) * next(factors)
    )
    with pytest.raises(UserError, match=r"NaN or infinite at step 3\. Lower"):
        train(open_model(), tmp_path, steps=5)


def test_the_checkpoint_that_did_best_on_dev_is_kept(open_model, tmp_path):
    seen, scores = [], iter([3, 1, 2])

    def dev_loss(candidate):
        seen.append(logits(candidate))
        return next(scores)

    tuned = train(open_model(), tmp_path, dev_loss=dev_loss, dev_checks=3)
    assert [torch.equal(logits(tuned), each) for each in seen] == [False, True, False]


def test_interrupted_training_resumes_to_the_same_weights(open_model, tmp_path):
    class StopsOnce(MemoryWorkspace):
        def advance(self, stage, done):
            if done == 4 and not self.folders:
                raise Interrupted

    workspace = StopsOnce(tmp_path)
    with pytest.raises(Interrupted):
        train(open_model(), tmp_path, workspace, steps=7)
    assert {path.suffix for path in workspace.kept(JOB.checkpoint).iterdir()} == {
        ".safetensors",
        ".json",
    }
    resumed = train(open_model(), tmp_path, workspace, steps=7)
    assert "Resuming after step 4" in workspace.lines
    assert torch.equal(logits(resumed), logits(train(open_model(), tmp_path, steps=7)))
