import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from evaluation.protocols import Example, Prompt
from simulators.kinds import UserError
from simulators.point_mass.world import PointMass
from tests.fixtures.checkpoints import CONFIGS
from workers.models import self_check
from workers.models.inference import packing

TEXTS = [
    PointMass(preset="simple", objects=count, ood_objects=8).question_at("id", 0).prompt
    for count in (1, 2, 5)
]


def alone(model, folder, text, tokens):
    """Greedy decoding by whole forward passes of a model that the product never touched."""
    network = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    [ids], reply = model.format.encode_prompts([model.format.render(text)]), []
    while len(reply) < tokens and not (reply and model.format.has_ended(reply)):
        with torch.no_grad():
            reply.append(network(torch.tensor([ids + reply])).logits[0, -1].argmax().item())
    return ids, reply


@pytest.mark.parametrize("name", CONFIGS)
def test_batches_decode_token_for_token_like_one_prompt_alone(name, open_model, model_folder):
    model = open_model(name)
    assert model.base.packed
    prompts, expected = zip(*(alone(model, model_folder / name, t, 12) for t in TEXTS), strict=True)
    assert len(set(map(tuple, expected))) > 1
    # The later rounds also verify drafts, which the earlier ones taught the drafter.
    for order in ([0], [1], [2], [0, 1, 2], [2, 1, 0], [1, 1], [0, 2, 0]):
        rows = model.decode([prompts[index] for index in order], [12] * len(order))
        assert [row.reply for row in rows] == [expected[index] for index in order]


@pytest.mark.parametrize("fused", [False, True])
def test_wrong_drafts_and_uneven_limits_change_nothing(fused, open_model, monkeypatch):
    if fused:  # the attention that GPUs and long prompts take
        monkeypatch.setattr(packing, "_MAX_PLAIN_QUERIES", 0)
    random = np.random.default_rng(0)
    prompts = [random.integers(4, 9, random.integers(1, 9)).tolist() for _ in range(16)]
    limits = random.integers(1, 50, 16).tolist()
    expected = [row.reply for row in open_model(fast=False).decode(prompts, limits)]
    model = open_model()

    def half_right(reply, room, rows):
        rest = next(e[len(reply) :] for e in expected if e[: len(reply)] == reply)
        return [*rest[: random.integers(4)], 7, 7][:room]

    monkeypatch.setattr(model.drafter, "draft", half_right)
    assert [row.reply for row in model.decode(prompts, limits)] == expected


def test_thinking_is_switched_in_the_stored_prompt(open_model):
    [quiet], [loud] = (
        open_model("qwen", thinking=thinking, max_new_tokens=2).generate([Prompt("Hi", 2)])
        for thinking in (False, True)
    )
    assert quiet.prompt.endswith("<think>\n\n</think>\n\n") and loud.prompt.endswith("<think>\n")
    assert loud.cut_off and open_model("qwen", thinking=True).provenance()["thinking"] is True


@pytest.mark.parametrize("name", ["llama", "opt", "qwen"])
def test_the_chance_of_an_opening_is_that_of_all_its_tokens(name, open_model):
    model, prompts = open_model(name), [Prompt(text, 12, opening="<sim>") for text in TEXTS[:2]]
    [opening] = model.format.encode_replies(["<sim>"])
    [ids] = model.format.encode_prompts([model.format.render(TEXTS[0])])
    logits = open_model(name, fast=False).base.network(torch.tensor([ids + opening])).logits
    probabilities = logits[0, len(ids) - 1 : -1].softmax(-1)[range(len(opening)), opening]
    assert model.opening_probabilities(prompts)[0] == pytest.approx(
        probabilities.prod().item(), rel=1e-3, abs=0
    )
    assert all(reply.text.startswith("<sim>") for reply in model.generate(prompts))


def test_a_prompt_over_the_context_length_says_what_to_do(open_model):
    shots = (Example(TEXTS[2], "answer"),) * 20
    with pytest.raises(UserError, match=r"context length of llama is 2,048\. Use fewer shots"):
        open_model().generate([Prompt("Hi", 5, shots)])


@pytest.fixture
def copied(model_folder, tmp_path):
    return shutil.copytree(model_folder / "llama", tmp_path / "own")


def test_pickled_weights_are_refused(copied, open_model):
    (copied / "model.safetensors").rename(copied / "pytorch_model.bin")
    with pytest.raises(UserError, match="no safetensors weights"):
        open_model("own", folder=copied.parent)


def test_a_checkpoints_own_code_is_never_run(copied, open_model):
    (copied / "custom.py").write_text(f"open({str(copied / 'ran')!r}, 'w')")
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (copied / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match="without remote code"):
        open_model("own", folder=copied.parent)
    assert not (copied / "ran").exists()


def test_missing_weights_are_not_made_up(copied, open_model):
    tensors = load_file(copied / "model.safetensors")
    del tensors["model.norm.weight"]
    save_file(tensors, copied / "model.safetensors")
    with pytest.raises(UserError, match="lacks 1"):
        open_model("own", folder=copied.parent)


def test_auto_precision_avoids_bfloat16_where_it_would_swamp_the_logits(
    copied, open_model, monkeypatch
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    assert open_model(precision="auto").provenance()["precision"] == "bfloat16"
    tensors = load_file(copied / "model.safetensors")
    save_file(
        tensors | {"lm_head.weight": tensors["lm_head.weight"] * 300}, copied / "model.safetensors"
    )
    assert (
        open_model("own", folder=copied.parent, precision="auto").provenance()["precision"]
        == "float32"
    )


def test_the_device_check_passes_on_a_cpu(monkeypatch):
    monkeypatch.setattr(self_check, "_TIMED_SHAPE", (64, 1))  # its speeds are not judged here
    report = self_check.run("cpu", large=False, say=lambda _: None)
    assert report["checks"].pop("split_over_gpus").startswith("skipped")
    assert set(report["checks"].values()) == {"passed"}, report


def test_a_chat_template_that_asks_for_the_date_gets_a_fixed_one(copied, open_model):
    template = "{{ strftime_now('%Y-%m-%d') }}, {{ date_string }}: {{ messages[-1].content }}"
    (copied / "chat_template.jinja").write_text(template)
    model = open_model("own", folder=copied.parent)
    assert model.format.render("Hi") == "2024-07-26, 26 Jul 2024: Hi"


@pytest.mark.parametrize("fast", [True, False])
def test_logits_that_overflow_are_not_decoded(fast, copied, open_model):
    model = open_model("own", folder=copied.parent, fast=fast)
    model.base.network.get_output_embeddings().register_forward_hook(
        lambda _, __, logits: logits * torch.nan
    )
    with pytest.raises(UserError, match="logits are not finite"):
        model.generate([Prompt("Hi", 2)])
