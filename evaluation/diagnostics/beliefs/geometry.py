"""Draws beliefs as points in the plane, so that predicted and true ones can be compared."""

import colorsys
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from evaluation.diagnostics.beliefs.fitting import BeliefSet
from evaluation.protocols import Array
from evaluation.results import Cloud, Figure

MAX_POINTS = 4000
_MOST_CORNERS = 6
_RADIUS, _FRAME = 400, 500
"""Positions are whole numbers, to keep the figure small. A pure state lies within the radius."""
_COLOUR_STEP = 24


class Plane:
    """A linear projection of beliefs, chosen from the true ones alone."""

    def __init__(self, states: Sequence[str], test: BeliefSet) -> None:
        first_rows = {tokens: row for row, tokens in reversed(list(enumerate(test.tokens)))}
        self._rows = sorted(first_rows.values())[:MAX_POINTS]
        self._states, self._true = states, test.beliefs
        self._is_polygon = len(states) <= _MOST_CORNERS
        self._heights = np.zeros(len(self._rows))
        if len(states) == 2:
            lengths = np.array([len(test.tokens[row]) for row in self._rows])
            self._heights = _RADIUS * lengths / lengths.max()
            self._corners = np.array([[-1, -0.5], [1, -0.5]])
        elif self._is_polygon:
            angles = 2 * np.pi * np.arange(len(states)) / len(states)
            self._corners = np.c_[-np.sin(angles), np.cos(angles)]
        else:
            centred = test.beliefs - test.beliefs.mean(axis=0)
            axes = np.linalg.eigh(centred.T @ centred)[1][:, :-3:-1]
            axes = axes * np.sign(axes[abs(axes).argmax(axis=0), [0, 1]])
            corners = axes - test.beliefs.mean(axis=0) @ axes
            self._corners = corners / (abs(test.beliefs @ corners).max() or 1)

    def points(self, beliefs: Array) -> list[list[int]]:
        """Returns the x and the y of each distinct prefix, given a belief after every prefix."""
        places = _RADIUS * beliefs[self._rows] @ self._corners
        places[:, 1] += self._heights
        return [list(map(int, axis)) for axis in places.clip(-_FRAME, _FRAME).round().T]

    def figure(self, predicted: Mapping[str, list[list[int]]]) -> Figure:
        """Draws the true beliefs, and beside them each named set of `points`."""
        size = len(self._states)
        hues = np.array([colorsys.hsv_to_rgb(state / size, 0.85, 0.9) for state in range(size)])
        shades = (255 * self._true[self._rows] @ hues / _COLOUR_STEP).round() * _COLOUR_STEP
        by_colour = defaultdict(list)
        for index, shade in enumerate(shades.astype(int).tolist()):
            by_colour[tuple(shade)].append(index)
        corners = [
            {"label": name, "x": round(x), "y": round(y)}
            for name, (x, y) in zip(self._states, (_RADIUS * self._corners).tolist(), strict=True)
        ]
        clouds: list[Cloud] = [
            {
                "name": name,
                "corners": corners if self._is_polygon else [],
                "groups": [
                    {"colour": list(colour), "x": [x[i] for i in at], "y": [y[i] for i in at]}
                    for colour, at in by_colour.items()
                ],
            }
            for name, (x, y) in {"true beliefs": self.points(self._true), **predicted}.items()
        ]
        caption = f"Each of {len(self._rows):,} test prefixes is coloured by its true belief."
        return {
            "title": "The true beliefs, and those read from the model",
            "caption": f"{caption} {self._projection()}",
            "clouds": clouds,
        }

    def _projection(self) -> str:
        if not self._is_polygon:
            return "The axes are the first two principal components of the true beliefs."
        return "A corner stands for certainty about one hidden state." + {
            2: " Longer prefixes lie higher.",
            3: "",
        }.get(len(self._states), " In this projection, different beliefs can share a point.")
