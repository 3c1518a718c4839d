from typing import Literal

from evaluation.kinds import Method


class ZeroShot(Method):
    """The model as it is, with no training."""

    kind: Literal["zero_shot"] = "zero_shot"
    title = "Zero-shot"
