"""Fine-tuning of all weights."""

from typing import Literal

from evaluation.methods.lora import TextTraining
from simulators.kinds import Ability


class Finetune(TextTraining):
    """Trains all weights on answers or sequences, keeping the lowest `dev` loss."""

    kind: Literal["finetune"] = "finetune"
    title = "Fine-tune"
    needs = frozenset({Ability.TRAINING})
