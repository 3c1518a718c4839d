"""Gives each model of a study one colour, which it keeps in all of the study's plots."""

import re
from collections.abc import Iterable, Sequence

from evaluation.analysis.configurations import Configuration
from evaluation.kinds import SIZE_SEPARATOR
from evaluation.results import Series


def _family(model_label: str) -> str:
    """Returns the label without its size and settings, such as ", 2 layers"."""
    return re.split(f", |{SIZE_SEPARATOR}", model_label)[0]


def assign(configurations: Iterable[Configuration], model_labels: Sequence[str]) -> None:
    """Numbers the models of a study, whose labels are given in launch order.

    The first model of each family is numbered first, because a line through a family's sizes takes
    its colour. Where there is only one model or family, colour is left to tell other things apart.
    """
    firsts: dict[str, str] = {}
    for label in model_labels:
        firsts.setdefault(_family(label), label)
    numbers = {
        label: at for at, label in enumerate(dict.fromkeys([*firsts.values(), *model_labels]))
    }
    for configuration in configurations:
        label = configuration.run.model_label
        if len(numbers) > 1 and label in numbers:
            configuration.model_colour = numbers[label]
            configuration.family_colour = (
                numbers[firsts[_family(label)]] if len(firsts) > 1 else None
            )


def of(configurations: Iterable[Configuration]) -> Series:
    """Returns the `group` of a line through these configurations, if they share model or family."""
    members = list(configurations)
    for colours in ({m.model_colour for m in members}, {m.family_colour for m in members}):
        if len(colours) == 1 and (colour := colours.pop()) is not None:
            return {"group": colour}
    return {}
