"""The default method, which leaves the model unchanged."""

from typing import Literal

from evaluation.kinds import Method


class ZeroShot(Method):
    """Tests the model as it is, with no training and no examples."""

    kind: Literal["zero_shot"] = "zero_shot"
    title = "Zero-shot"
