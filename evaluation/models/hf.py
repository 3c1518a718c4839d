"""Pretrained causal language models."""

import json
import re
from contextlib import suppress
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from evaluation.kinds import Checkpoint, Method
from evaluation.models.prompted import PROMPT_PARAMETERS, PromptedModel
from evaluation.models.wrapped import has_tokens
from simulators.kinds import Ability, UserError, advanced
from simulators.worlds import World

SUGGESTED_MODELS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "EleutherAI/pythia-14m",
    "EleutherAI/pythia-70m",
    "EleutherAI/pythia-160m",
    "Qwen/Qwen3.5-0.8B",
    "Qwen/Qwen3.5-2B",
]
STAND_IN = "worldlab/smoke-stand-in"
"""The name of a smoke run's tiny random model, which is made locally and never downloaded."""
MAX_NEW_TOKENS = 32_768
# Bytes for each parameter, on a CPU and on a GPU. `auto` is float32 on most CPUs.
_BYTES = {"auto": (4, 2), "float32": (4, 4), "bfloat16": (2, 2), "float16": (2, 2)}
_BYTES_IN_4_BITS = 0.6, 0.6
_BYTES_TO_TRAIN_WHOLE = 16  # a copy of the weights, their gradients and AdamW's two moments
_OF_TEXT = frozenset({Ability.ANSWERS, Ability.TEXT, Ability.TRAINING, Ability.INTERNALS})
# No part can begin with a dot or a slash, so a name cannot lead out of a model folder.
_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
_HUB_PAGE = re.compile(r"^(https?://)?(huggingface|hf)\.co/", re.IGNORECASE)


class HuggingFace(PromptedModel):
    """A causal language model with safetensors weights, from the hub or a model folder."""

    kind: Literal["hf"] = "hf"
    title = "Language model"
    loader = "hf"
    offers = _OF_TEXT | {Ability.NEXT_TOKEN, Ability.HIDDEN_STATES, Ability.PRETRAINING}

    name: str = Field(max_length=200, examples=SUGGESTED_MODELS)
    """A Hugging Face name, or the name of a folder inside the lab's model folders."""
    revision: str | None = advanced(None, max_length=100, pattern=r"^[A-Za-z0-9][\w./-]*$")
    """A branch, tag or commit on the hub. By default the newest, which the run then records."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = advanced("auto")
    """`auto` is bfloat16 if the device supports it natively and the logits stay accurate."""
    chat_template: bool = advanced(True)
    """Wrap prompts in the model's chat template, if it has one."""
    thinking: bool = advanced(False)
    """Let a reasoning model think first, with 2,048 more tokens. Only its answer is scored."""
    max_new_tokens: int | None = advanced(None, ge=1, le=MAX_NEW_TOKENS)
    """The most tokens in a reply. By default, ample for each question."""
    batch_size: int = advanced(64, ge=1, le=1024)
    """The most prompts decoded together. It is halved whenever memory runs out."""
    quantization: Literal["none", "4bit"] = advanced("none")
    """`4bit` (NF4) fits large models on one GPU. It changes results, so it has its own row."""
    tokens: Literal["text", "native"] = advanced("text")
    """`native` is for a model that was trained on the world's own tokens: it reads their ids, with
    no text around them."""
    vocabulary: tuple[str | None, ...] | None = advanced(None, min_length=1, max_length=300_000)
    """With native tokens: the world's name for each of the model's ids, or null where the world has
    none. By default the names are looked up in the model's tokenizer."""
    start_token: int | None = advanced(None, ge=0)
    """With native tokens: the id that precedes each sequence. Without a `vocabulary`, the default
    is the tokenizer's. If there is none, a sequence's first token is not scored."""

    @field_validator("vocabulary", mode="before")
    @classmethod
    def _names(cls, names: object) -> object:
        """A form gives JSON or names with commas, and YAML reads a name such as 0 as a number."""
        if isinstance(text := names, str):
            entries = map(str.strip, text.split(","))
            names = [None if entry in ("", "null", "None") else entry for entry in entries]
            with suppress(ValueError, RecursionError):
                names = json.loads(text)
        if isinstance(names, list | tuple):
            return [str(name) if type(name) is int else name for name in names]
        return names

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.tokens == "native" and self.quantization != "none":
            raise ValueError("quantization: it applies only to a model that reads text")
        for name in PROMPT_PARAMETERS if self.tokens == "native" else ():
            if getattr(self, name):
                raise ValueError(f"{name}: it applies only to a model that reads text")
        for name in ("vocabulary", "start_token") if self.tokens == "text" else ():
            if getattr(self, name) is not None:
                raise ValueError(f"{name}: it applies only with tokens: native")
        return self

    @field_validator("name", mode="before")
    @classmethod
    def _plain_name(cls, name: object) -> object:
        if not isinstance(name, str):
            return name
        name = _HUB_PAGE.sub("", name.strip()).rstrip("/")
        if not _NAME.fullmatch(name):
            raise ValueError(
                f"must be a name such as {SUGGESTED_MODELS[0]}, not a path or a URL. "
                "Local models go in a folder of WORLDLAB_MODEL_FOLDERS"
            )
        return name

    def checkpoint(self) -> Checkpoint | None:
        return None if self.name == STAND_IN else Checkpoint(self.name, self.revision)

    def check(self, world: World) -> None:
        if self.tokens == "native" and not has_tokens(world):
            raise UserError(f"tokens: {world.title} has no tokens, so the model must read text")

    def check_method(self, method: Method) -> None:
        if self.quantization != "none" and method.trains_all_weights():
            raise UserError("kind: 4-bit weights cannot be trained. Train a LoRA adapter instead")
        if Ability.TRAINING in method.needs and dict(method).get("optimiser") == "muon":
            raise UserError("optimiser: muon applies only to a network from scratch")

    def memory_to_train_all(self, checkpoint_parameters: int) -> float:
        return _BYTES_TO_TRAIN_WHOLE * checkpoint_parameters

    def lacks(self, world: type[World]) -> frozenset[Ability]:
        return _OF_TEXT if self.tokens == "native" else frozenset({Ability.PRETRAINING})

    def least_memory(self, checkpoint_parameters: int, *, trains: bool) -> tuple[float, float]:
        if self.tokens == "native":
            size = _BYTES[self.precision][0] + trains * _BYTES_TO_TRAIN_WHOLE
            return size * checkpoint_parameters, size * checkpoint_parameters
        on_cpu, on_gpu = _BYTES_IN_4_BITS if self.quantization == "4bit" else _BYTES[self.precision]
        return on_cpu * checkpoint_parameters, on_gpu * checkpoint_parameters

    def label(self) -> str:
        variants = [
            self.revision and f"@{self.revision[:12]}",
            self.quantization == "4bit" and "(4-bit)",
            self.thinking and "(thinking)",
            self.tokens == "native" and "(native tokens)",
        ]
        return " ".join([self.name, *(variant for variant in variants if variant)])
