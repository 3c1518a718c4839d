"""Small networks that start from random weights and read a world's sequences or its text."""

from typing import Literal, NamedTuple, Self

from pydantic import model_validator

from evaluation.kinds import SIZE_SEPARATOR, Method, ModelKind
from simulators.kinds import Ability, UserError, advanced
from simulators.token_worlds import TokenWorld
from simulators.trajectories import TrajectoryWorld
from simulators.worlds import World


class Shape(NamedTuple):
    width: int
    layers: int
    heads: int


_SIZES = {
    "tiny": Shape(64, 1, 4),
    "small": Shape(128, 2, 4),
    "medium": Shape(256, 4, 4),
    "large": Shape(768, 12, 12),
    "xl": Shape(1600, 48, 25),
}
_SQUARES_PER_LAYER = {"transformer": 12, "lstm": 8, "rnn": 2, "mamba": 6, "mamba2": 6}
"""About how many parameters a layer has, in units of the width squared."""
_BYTES_IN_TESTING = 8
_BYTES_IN_TRAINING = 20  # the initial and trained weights, gradients and AdamW's two moments
_OF_CHARACTERS = frozenset({Ability.ANSWERS, Ability.TEXT, Ability.TRAINING, Ability.HIDDEN_STATES})
_TITLES = {"rnn": "RNN", "lstm": "LSTM", "mamba": "Mamba", "mamba2": "Mamba-2"}


class Scratch(ModelKind):
    """A network with random weights. Pretrain trains it on sequences, and Fine-tune on text."""

    kind: Literal["scratch"] = "scratch"
    title = "Network from scratch"
    loader = "scratch"
    offers = frozenset(
        {Ability.NEXT_TOKEN, Ability.COORDINATES, Ability.PRETRAINING, Ability.HIDDEN_STATES}
    )

    architecture: Literal["transformer", "rnn", "lstm", "mamba", "mamba2"] = "transformer"
    """The transformer has GPT-2's blocks without dropout, and the RNN has tanh units."""
    size: Literal["tiny", "small", "medium", "large", "xl"] = "small"
    """Width × layers: 64 × 1, 128 × 2, 256 × 4; and for GPUs 768 × 12 and 1600 × 48."""
    positions: Literal["learned", "rotary", "none", "coupled"] = "learned"
    """The transformer's position encoding. `coupled` is for characters: attention learns a score
    for each distance, and can match digits by their place in a number."""
    layers: int | None = advanced(None, ge=1, le=96)
    """The number of layers, if it should differ from that of the size."""
    context: int = advanced(512, ge=2, le=8192)
    """The longest sequence for which there are learned positions."""
    bins: int | None = advanced(None, ge=2, le=20_000)
    """For trajectories: bins per coordinate (Vafa et al. 2025 use 7,000). By default, none."""
    window: int | None = advanced(None, ge=1, le=8192)
    """For trajectories: how many of the latest positions the network sees. By default, all."""
    attention_window: int | None = advanced(None, ge=1, le=8192)
    """With coupled positions: how many earlier characters each layer sees. By default, all."""
    precision: Literal["float32", "bfloat16"] = advanced("float32")
    """The precision of training steps; weights and tests are always in float32. `bfloat16` is
    faster. A device without native bfloat16 trains in float32, and the run records that."""
    reads: Literal["sequences", "characters"] = advanced("sequences")
    """Follows from the method: `characters` if it trains on the world's questions as text."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.architecture != "transformer" and self.positions in ("rotary", "coupled"):
            raise ValueError("positions: only a transformer has them")
        return self

    def needed(self) -> frozenset[Ability]:
        return frozenset({Ability.QUESTIONS if self.reads == "characters" else Ability.SEQUENCES})

    def offered(self) -> frozenset[Ability]:
        return _OF_CHARACTERS if self.reads == "characters" else self.offers

    def lacks(self, world: type[World]) -> frozenset[Ability]:
        # Probes of a token world read its tokens, even if it also poses questions.
        is_other_input = self.reads == "characters" and issubclass(world, TokenWorld)
        return frozenset({Ability.HIDDEN_STATES} if is_other_input else ())

    def check_method(self, method: Method) -> None:
        if Ability.ADAPTER in method.offers and not method.trains_all_weights():
            field, remedy = (
                ("weights", "all") if "weights" in dict(method) else ("kind", "finetune")
            )
            raise UserError(
                f"{field}: LoRA adapts a pretrained model. For a network from scratch, use {remedy}"
            )
        if dict(method).get("gradient_checkpointing"):
            raise UserError("gradient_checkpointing: it applies only to a pretrained model")

    def check(self, world: World) -> None:
        reads_trajectories = isinstance(world, TrajectoryWorld) and self.reads == "sequences"
        for name in () if reads_trajectories else ("bins", "window"):
            if getattr(self, name):
                raise UserError(f"{name}: it applies only to trajectories")
        if self.positions == "coupled" and self.reads != "characters":
            raise UserError("positions: `coupled` is only for a network that is trained on text")
        if self.attention_window and self.positions != "coupled":
            raise UserError("attention_window: it applies only with positions: coupled")
        if reads_trajectories and isinstance(world, TrajectoryWorld):
            self.check_length(self.window or world.training_length())

    def check_length(self, tokens: int) -> None:
        is_bounded = self.architecture == "transformer" and self.positions == "learned"
        if is_bounded and tokens > self.context:
            raise UserError(f"context: this run needs {tokens:,} positions, not {self.context:,}")

    def shape(self) -> Shape:
        preset = _SIZES[self.size]
        return preset._replace(layers=self.layers or preset.layers)

    def rough_size(self) -> int:
        """Returns about how many parameters its layers have."""
        width, layers, _ = self.shape()
        return _SQUARES_PER_LAYER[self.architecture] * layers * width**2

    def least_memory(self, checkpoint_parameters: int, *, trains: bool) -> tuple[float, float]:
        size = self.rough_size() * (_BYTES_IN_TRAINING if trains else _BYTES_IN_TESTING)
        return size, size

    def label(self) -> str:
        positions = "no" if self.positions == "none" else self.positions
        name = _TITLES.get(self.architecture, f"Transformer, {positions} positions")
        name += ", characters" * (self.reads == "characters")
        name += f", {self.bins} bins" * bool(self.bins)
        name += f", window {self.window}" * bool(self.window)
        name += f", window {self.attention_window}" * bool(self.attention_window)
        layers = f", {self.layers} layer{'s' * (self.layers != 1)}" * bool(self.layers)
        return f"{name}{SIZE_SEPARATOR}{self.size}{layers}"
