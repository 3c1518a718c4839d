"""A checkpoint that reads a world's tokens by its own ids, with no text around them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from evaluation.models.hf import HuggingFace
from simulators.kinds import UserError
from workers.models import devices
from workers.models.hf.base_model import LoadOptions, decoder_blocks, load_network, load_tokenizer
from workers.models.hf.encodable import encode, has_tokenizer
from workers.models.hf.sources import Source
from workers.models.wrapped.model import listed
from workers.models.wrapped.wrapping import Wrapping, checked


def wrap_checkpoint(
    source: Source, spec: HuggingFace, device: str, tokens: Sequence[str]
) -> Wrapping:
    """Loads a checkpoint as a module that reads the world's `tokens` by their own ids."""
    devices.tune_cpu()
    if spec.vocabulary is None and not has_tokenizer(source.folder):
        raise UserError(
            f"model.vocabulary: {source.name} has no tokenizer, so list the world's name for each "
            "of its token ids, and give any start_token."
        )
    precision = "float32" if spec.precision == "auto" else spec.precision
    options = LoadOptions(device, precision)
    network = load_network(source, options, spread=False)
    config = network.config.get_text_config()
    config.use_cache = False
    vocabulary, start_token = spec.vocabulary, spec.start_token
    if vocabulary is None:
        tokenizer = load_tokenizer(source)
        vocabulary = _looked_up(tokenizer, tokens, config.vocab_size, source.name)
        start_token = tokenizer.bos_token_id if start_token is None else start_token
    try:
        return checked(
            network,
            vocabulary,
            start_token=start_token,
            layers=decoder_blocks(network, config.num_hidden_layers),
            context=getattr(config, "max_position_embeddings", None),
            untrained=lambda seed: load_network(source, replace(options, random_seed=seed)),
        )
    except UserError as error:
        said = str(error)
        is_of_module = said.startswith("module: ")
        raise UserError(f"model{said[6:]}" if is_of_module else f"model.{said}") from None


def _looked_up(
    tokenizer: Any, tokens: Sequence[str], size: int, model: str
) -> tuple[str | None, ...]:
    """Returns the world's name for each of the model's ids."""
    known, vocabulary = tokenizer.get_vocab(), list[str | None]([None] * size)
    missing = []
    for name in tokens:
        ids = [known[name]] if name in known else []
        if not ids:  # a tokenizer may store it in another spelling, as with bytes or "▁"
            with suppress(UserError):
                [ids] = encode(tokenizer, [name], add_special_tokens=False)
        if len(ids) == 1 and ids[0] < size and vocabulary[ids[0]] is None:
            vocabulary[ids[0]] = name
        else:
            missing.append(name)
    if missing:
        raise UserError(
            f"model.tokens: the tokenizer of {model} has no single token for {listed(missing)}. "
            "If it names the world's tokens otherwise, give model.vocabulary."
        )
    return tuple(vocabulary)
