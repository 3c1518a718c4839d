from typing import Literal

from evaluation.kinds import Method


class ZeroShot(Method):
    """The model as it is, answering greedily."""

    kind: Literal["zero_shot"] = "zero_shot"
    title = "Zero-shot"
