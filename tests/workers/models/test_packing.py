"""Which models and sequences take the packed path, and what is said about the others."""

import numpy as np
import pytest
import torch
import transformers

from evaluation.models.hf import HuggingFace
from workers.models.hf import language_model, random_models
from workers.models.hf.language_model import LanguageModel
from workers.models.inference import forward
from workers.models.inference.forward import Reading

WINDOW = 24
_SHAPE = {
    "vocab_size": random_models.VOCABULARY, "hidden_size": 32, "intermediate_size": 64,
    "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16,
    "bos_token_id": None, "eos_token_id": 0, "sliding_window": WINDOW, "initializer_range": 0.2,
}  # fmt: skip
WINDOWED = {
    "mistral": lambda: transformers.MistralConfig(**_SHAPE),
    "gemma": lambda: transformers.Gemma3TextConfig(
        **_SHAPE, layer_types=["sliding_attention", "full_attention"], tie_word_embeddings=False
    ),
}


@pytest.mark.parametrize("name", WINDOWED)
def test_a_sliding_window_model_is_packed_only_within_its_window(
    name, open_model, tmp_path, monkeypatch
):
    random_models.save_model(tmp_path / name, WINDOWED[name]())
    model, plain = (open_model(name, folder=tmp_path, fast=fast) for fast in (True, False))
    assert "sliding window of 24 tokens" in model.base.notes[-1]
    tokens = np.random.default_rng(0).integers(4, 500, 40).tolist()
    for length in (WINDOW, WINDOW + 1, 40):
        reading = Reading([tokens[:length], tokens[:7]], [[length - 1], [6]])
        assert forward.agree(model.base.read(reading), plain.base.read(reading))
        unwindowed = forward.read_packed(model.base.network, reading)
        assert forward.agree(unwindowed, plain.base.read(reading)) == (length <= WINDOW)

    packed, decode_packed = [], language_model.decode_packed
    monkeypatch.setattr(
        language_model, "decode_packed", lambda *given: packed.append(decode_packed(*given))
    )
    for limit in (WINDOW - 10, 30):
        fast, slow = (m.decode([tokens[:10], tokens[:6]], [limit] * 2) for m in (model, plain))
        assert [row.reply for row in fast] == [row.reply for row in slow]
    assert len(packed) == 1

    readers = [m.as_sequence_model(["a", "b"]) for m in (model, plain)]
    for reader in readers:
        vars(reader)["opening"] = tokens[:15]  # so that the cursor outgrows the window on its way
    fast, slow = (reader.predict([(0, 1, 1) * 5, (1, 0)]) for reader in readers)
    np.testing.assert_allclose(np.concatenate(fast), np.concatenate(slow), atol=1e-4)


def test_the_log_says_why_a_trial_sent_a_model_to_the_padded_path(open_model, monkeypatch):
    def broken(*_):
        raise TypeError("no such argument\nat length")

    monkeypatch.setattr(forward, "read_packed", broken)
    base, log = open_model().base, []
    LanguageModel.open(base, HuggingFace(name="llama"), log.append, lambda: None)
    assert not base.packed
    assert (
        "This model takes the slower, padded path, because a trial raised TypeError: "
        "no such argument."
    ) in log


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA out of memory"), torch.AcceleratorError("an assert")]
)
def test_a_trial_does_not_hide_a_fault_of_the_device(error, open_model, monkeypatch):
    def broken(*_):
        raise error

    monkeypatch.setattr(forward, "read_packed", broken)
    with pytest.raises(type(error)):
        open_model()


def test_cudnn_attention_is_off_while_a_model_is_used(open_model):
    model = open_model()
    torch.backends.cuda.enable_cudnn_sdp(True)
    model.decode([[5, 6]], [1])
    assert not torch.backends.cuda.cudnn_sdp_enabled()
