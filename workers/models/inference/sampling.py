"""Draws tokens at a temperature, from the nucleus of top-p sampling."""

from random import Random

import torch
from torch import Tensor

from evaluation.protocols import Sampling


def sampling_probabilities(logits: Tensor, temperature: float, top_p: float) -> Tensor:
    """Returns the distribution to draw from, given one position's logits.

    The nucleus is the smallest set of likeliest tokens whose probability reaches `top_p` after the
    temperature is applied (Holtzman et al., 2020).
    """
    logits = logits.cpu().double()  # in two steps, because Apple's GPUs have no float64
    probabilities = ((logits - logits.max()) / temperature).softmax(-1)
    if top_p < 1:
        ordered, tokens = probabilities.sort(descending=True, stable=True)
        probabilities[tokens[1:][ordered.cumsum(-1)[:-1] >= top_p]] = 0
    return probabilities / probabilities.sum()


def draw_token(logits: Tensor, sampling: Sampling, position: int) -> int:
    """Returns the token at this position of a reply.

    The random number depends only on the seed and the position. The other rows of a batch and
    any draft tokens therefore cannot change it.
    """
    cumulative = sampling_probabilities(logits, sampling.temperature, sampling.top_p).cumsum(-1)
    uniform = 1 - Random(f"{sampling.seed} {position}").random()  # above 0, and at most 1
    return int(torch.searchsorted(cumulative, uniform * cumulative[-1]))
