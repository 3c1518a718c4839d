"""Qwen3.5 and Mamba share prefixes on the packed path, and agree with transformers in float32."""

import numpy as np
import pytest
import torch
import transformers

from evaluation.protocols import LoraWeights
from workers.models.hf import random_models
from workers.models.hf.adapter_learner import _training_mode
from workers.models.hf.objective import summed_loss
from workers.models.hf.text import Encoded
from workers.models.inference import delta_net, hybrids, mamba
from workers.models.inference.forward import Reading, read_packed, run_packed
from workers.models.inference.packing import Cache, Extension

RANDOM = np.random.default_rng(0)
TRUNK, LONG, SHORT = (RANDOM.integers(4, 500, size).tolist() for size in (9, 10, 5))
BATCHES = {
    # One row ends with the trunk, and two share more than it. Several runs of a scan are needed.
    "a tree": [TRUNK + LONG, TRUNK + LONG[:2] + SHORT, TRUNK + SHORT, TRUNK],
    "no trunk": [SHORT, LONG[:9], TRUNK[:1]],
    "a trunk within the convolution's window": [TRUNK[:1] + SHORT, TRUNK[:1] + LONG[:2]],
    "only a trunk": [SHORT, SHORT],
}


@pytest.fixture(params=["qwen", "qwen with the interface of the GPU kernels", "mamba"])
def both(request, open_model, monkeypatch):
    """The packed model and the plain one, with slow decay, so that a lost state would show."""
    monkeypatch.setattr(delta_net, "_has_gpu_kernels", lambda _: "GPU" in request.param)
    for recurrence in (delta_net._DeltaRule, mamba._SelectiveScan):
        monkeypatch.setattr(recurrence, "longest_run", 4)
    models = [open_model(request.param.split()[0], fast=fast) for fast in (True, False)]
    for model in models:
        for mixer in hybrids.recurrent_mixers(model.base.network):
            mixer.A_log.sub_(5)
    assert [model.base.packed for model in models] == [True, False]
    return models


def assert_close(actual, expected):
    assert (actual - expected).norm() <= 2e-4 * expected.norm()


@torch.inference_mode()
def test_every_position_of_a_batch_has_the_plain_logits(both):
    for sequences in BATCHES.values():
        reading = Reading(sequences, [range(len(sequence)) for sequence in sequences])
        assert_close(*(model.base.read(reading) for model in both))


@torch.inference_mode()
def test_a_cache_continues_after_any_part_of_its_last_extension(both):
    (packed, plain), random = (model.base for model in both), np.random.default_rng(1)
    for rows in BATCHES.values():
        cache = Cache()
        read_packed(packed.network, Reading(rows, [[0]] * len(rows)), cache)
        for _ in range(3):
            kept = random.integers(len(rows), size=3).tolist()
            cache.keep_rows(kept)
            rows = [rows[row] for row in kept]
            feeds = [
                random.integers(4, 500, size).tolist() for size in random.permutation([0, 1, 5])
            ]
            step = Extension(feeds, list(map(len, rows)), cache)
            whole = [row + feed for row, feed in zip(rows, feeds, strict=True)]
            read = [range(len(row), len(new)) for row, new in zip(rows, whole, strict=True)]
            assert_close(
                run_packed(packed.network, step, range(6)), plain.read(Reading(whole, read))
            )
            rows = [
                new[: random.integers(at.start, at.stop + 1)]
                for new, at in zip(whole, read, strict=True)
            ]


def test_wrong_drafts_and_uneven_limits_change_no_token(both, monkeypatch):
    (packed, plain), random = both, np.random.default_rng(0)
    prompts = [SHORT + random.integers(4, 9, random.integers(6)).tolist() for _ in range(6)]
    limits = random.integers(1, 14, 6).tolist()
    expected = [row.reply for row in plain.decode(prompts, limits)]

    def half_right(reply, room, rows):
        rest = next(e[len(reply) :] for e in expected if e[: len(reply)] == reply)
        return [*rest[: random.integers(4)], 7, 7][:room]

    monkeypatch.setattr(packed.drafter, "draft", half_right)
    assert [row.reply for row in packed.decode(prompts, limits)] == expected


@pytest.mark.parametrize("gradient_checkpointing", [False, True])
def test_an_adapter_gets_the_plain_loss_and_gradients(both, gradient_checkpointing):
    batch = [Encoded(sequence, SHORT) for sequence in BATCHES["a tree"]]
    results = []
    for model in both:
        torch.manual_seed(0)
        model.base.use(model.trainable_adapter(LoraWeights(2, 4, ())))
        weights = [w for w in model.base.network.parameters() if w.requires_grad]
        for weight in weights:  # half of a new adapter is zero, which would hide gradients
            torch.nn.init.normal_(weight, std=0.05)
        with _training_mode(model.base, gradient_checkpointing):
            loss = summed_loss(model.base, batch)
            loss.backward()
        results.append([loss, *(weight.grad for weight in weights)])
    for actual, expected in zip(*results, strict=True):
        assert expected.any()
        assert_close(actual, expected)


def test_a_worlds_tokens_get_the_plain_probabilities(both):
    sequences = [(0, 1, 2, 1), (0, 2)]
    actual, expected = (m.as_sequence_model(["a", "123", "145"]).predict(sequences) for m in both)
    assert np.concatenate(actual) == pytest.approx(np.concatenate(expected), abs=1e-4)


def test_the_log_says_which_path_a_recurrent_model_takes(open_model, tmp_path, monkeypatch):
    assert "takes the packed path" in open_model("qwen").base.notes[0]
    config = transformers.Mamba2Config(
        vocab_size=512, hidden_size=16, num_hidden_layers=1, num_heads=2, head_dim=16, n_groups=1,
        state_size=4, chunk_size=8,
    )  # fmt: skip
    random_models.save_model(tmp_path / "other", config)
    note = open_model("other", folder=tmp_path).base.notes[0]
    assert "padded path, because its recurrent layers are not those of" in note
    monkeypatch.setitem(hybrids._FORWARDS, "MambaMixer", lambda _, hidden, __: hidden)
    broken = open_model("mamba")
    assert "padded path, because a trial gave other numbers" in broken.base.notes[0]
    [row], [expected] = (m.decode([SHORT], [3]) for m in (broken, open_model("mamba", fast=False)))
    assert row.reply == expected.reply
