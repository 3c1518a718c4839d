"""`worldlab.Diagnostic` and `worldlab.Item`, for plugins that only define how to score one unit."""

import inspect
import math
import zlib
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from evaluation import kinds, results, statistics
from evaluation.checks import CHECK_TITLES, CardTest, CheckName
from evaluation.diagnostics.model_view import ModelView
from evaluation.kinds import ORACLE, ItemFacts, Subject, Trial
from evaluation.results import Metric, MetricInfo, Report, UnitResult
from simulators.kinds import UserError, advanced, bare_name
from simulators.worlds import Json, World

MAX_UNITS = 100_000
SCORED = "scored"
"""The verdict of every item, because only the author knows which values are right."""
_UNITS_STORED_TOGETHER = 10
_MAX_METRICS, _LONGEST_NAME, _LONGEST_TEXT, _LONGEST_NOTE = 50, 40, 20_000, 200
_BEST: dict[str, Literal["high", "low", ""]] = {"higher": "high", "lower": "low"}


@dataclass(frozen=True)
class Item:
    """What `Diagnostic.score` returns for one unit."""

    values: Mapping[str, float]
    """Numbers by the name of their metric. True and False count as 1 and 0."""
    text: str | None = None
    """What the item's page shows, such as the input and what the model made of it."""


class Diagnostic(kinds.Diagnostic):
    """A test of a model. A subclass writes `score`, and may set `better`, `meanings` and
    `serves`.

    The lab scores `n` units, and reports the mean of each value with its 95% interval, for the
    model and likewise for the oracle and the baselines.
    """

    better: ClassVar[Mapping[str, Literal["higher", "lower"]]] = {}
    """Which way is better, for the metrics that have a direction. The first is the headline."""
    meanings: ClassVar[Mapping[str, str]] = {}
    """For any of the metrics, a sentence that says what it measures."""
    serves: ClassVar[CheckName | None] = None
    """The check of the report card that the headline decides where no built-in test does."""

    uses_seed = False
    # A report card adds every diagnostic, and only running this one shows whether it applies.
    card_settings: ClassVar[Mapping[str, Json]] = {"optional": True}

    n: int = Field(100, ge=1, le=MAX_UNITS)
    """Units. Every run is tested on the same ones, and a smaller n takes the first."""
    optional: bool = advanced(False)
    """If the first unit cannot be scored, leave the result undefined rather than fail the run."""

    @abstractmethod
    def score(self, world: Any, model: ModelView, rng: np.random.Generator) -> Item:
        """Scores one independent unit. All of its randomness must come from `rng`."""

    # The members below are internal.

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        name = cls.__name__
        if fields := {"better", "meanings", "serves"} & cls.model_fields.keys():
            raise TypeError(f"{name}.{min(fields)} is no parameter, so give it no annotation")
        if not isinstance(cls.better, Mapping) or any(
            direction not in tuple(_BEST) for direction in cls.better.values()
        ):
            raise TypeError(f'{name}.better must map metric names to "higher" or "lower"')
        if not isinstance(cls.meanings, Mapping) or not all(
            isinstance(text, str) for entry in cls.meanings.items() for text in entry
        ):
            raise TypeError(f"{name}.meanings must map metric names to sentences")
        if cls.serves not in (None, *CHECK_TITLES):
            raise TypeError(f"{name}.serves must be one of {', '.join(CHECK_TITLES)}")
        if cls.serves and not cls.better:
            raise TypeError(f"{name}.serves needs `better`, whose first metric decides the check")
        if "check" in vars(cls) and not inspect.isfunction(cls.check):
            raise TypeError(f"{name} must name its check of the report card as `serves`")
        cls.measures = {
            metric: MetricInfo(
                metric, cls.meanings.get(metric, ""), best=_BEST.get(cls.better.get(metric, ""), "")
            )
            for metric in (*cls.better, *cls.meanings)
        }
        cls.card_tests = (
            (CardTest(cls.serves, next(iter(cls.better)), optional=True),) if cls.serves else ()
        )

    @classmethod
    def metric_names(cls, world: World) -> list[str]:
        """A meaning alone does not make a metric the headline."""
        return list(cls.better)

    def scorer(self) -> dict[str, Json]:
        return self.model_dump(mode="json", exclude={"n", "optional"})

    def trial(self, item: ItemFacts, seed: int) -> Trial:
        """Pairs units by their number. The trial's sort records how `_item` scored the headline."""
        if not self.better:
            return Trial("the first value, with higher taken as better", item.id)
        headline, direction = next(iter(self.better.items()))
        return Trial(headline if direction == "higher" else f"{headline}, negated", item.id)

    def control_models(self, world: World) -> tuple[str, ...]:
        return (ORACLE, *world.baselines)

    def units(self, world: World, subject: Subject) -> list[str]:
        return [str(number) for number in range(1, self.n + 1)]

    def measure(
        self, world: World, subject: Subject, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        """Stores each unit's (name, value) pairs, or the reason why it could not be scored."""
        # Any exception from a control only omits that control, which would also swallow a request
        # to stop. So a control's heartbeat is called by this loop alone.
        quiet = replace(subject, heartbeat=lambda: None)
        model = ModelView(quiet if subject.is_control else subject, world)
        for start in range(0, len(units), _UNITS_STORED_TOGETHER):
            outcomes, items = dict[str, Json](), []
            for unit in units[start : start + _UNITS_STORED_TOGETHER]:
                subject.heartbeat()
                try:
                    values, text = self._score_unit(world, model, int(unit))
                except Exception as error:
                    is_unsuited = self.optional and unit == "1" and not model.failure
                    if not (subject.is_control or is_unsuited):
                        raise
                    yield UnitResult(dict.fromkeys(units[start:], _reason(error)), [])
                    return
                outcomes[unit] = list(values.items())  # a database may reorder a mapping's keys
                items.append(self._item(unit, values, text))
            yield UnitResult(outcomes, items)

    def _score_unit(
        self, world: World, model: ModelView, number: int
    ) -> tuple[dict[str, float], str]:
        """Returns the unit's values, with the headline first, and its text."""
        # The bare name gives the same units in a notebook and in an installed plugin.
        rng = np.random.default_rng([zlib.crc32(bare_name(self.kind).encode()), number])
        item = self.score(world, model, rng)
        if model.failure:
            raise model.failure
        place = f"{type(self).__name__}.score, unit {number}"
        values = _checked_values(item, place)
        if (headline := next(iter(self.better), None)) and headline not in values:
            raise UserError(f"{place}: the values lack {headline!r}, which is first in `better`")
        if not isinstance(item.text, str | None):
            raise UserError(f"{place}: text must be a string, not {item.text!r:.60}")
        declared = {name: values[name] for name in self.better if name in values}
        return declared | values, (item.text or "")[:_LONGEST_TEXT].replace("\0", "")

    def _item(self, unit: str, values: Mapping[str, float], text: str) -> results.Item:
        """Returns the unit's item, whose score is 1 − value where a lower headline is better.

        Comparisons between runs treat a higher score as better, and use an exact test where all
        scores are 0 or 1.
        """
        headline, value = next(iter(values.items()))
        score = 1 - value if self.better.get(headline) == "lower" else value
        shown = "\n".join(f"{name}: {number:.6g}" for name, number in values.items())
        return results.Item(f"unit-{unit}", "id", text, None, shown, SCORED, score)

    def summarise(self, world: World, units: Mapping[str, Json]) -> Report:
        """Returns the mean of each metric. Its n counts the units that gave a value for it."""
        columns = defaultdict(list)
        for unit in sorted(units, key=int):
            if isinstance(outcome := units[unit], str):
                name = next(iter(self.better), bare_name(self.kind))
                return Report([Metric(name, "id", None, None, None, 0, note=outcome)])
            for name, value in outcome:
                columns[name].append(value)
            if len(columns) > _MAX_METRICS:
                raise UserError(f"{type(self).__name__}.score may name {_MAX_METRICS} metrics")
        return Report([_mean(name, values) for name, values in columns.items()])

    def with_controls(self, report: Report, controls: Mapping[str, Report]) -> Report:
        """Adds the controls. If one could not be scored, its note appears beside the headline."""
        headline = report.metrics[0]
        if not headline.n:
            return report
        named = {
            name: Report([m if m.n else replace(m, name=headline.name) for m in control.metrics])
            for name, control in controls.items()
        }
        return super().with_controls(report, named)


def _checked_values(item: object, place: str) -> dict[str, float]:
    """Returns the values of what `score` returned as floats, or raises UserError at `place`."""
    if not (isinstance(item, Item) and isinstance(item.values, Mapping) and item.values):
        raise UserError(f'{place}: return worldlab.Item({{"name": number}}), not {item!r:.60}')
    values = {}
    for name, value in item.values.items():
        if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= _LONGEST_NAME):
            raise UserError(
                f"{place}: a metric's name is 1 to {_LONGEST_NAME} characters, not {name!r:.60}"
            )
        # NumPy and torch scalars are converted to Python numbers.
        number = value.item() if getattr(value, "shape", None) == () else value  # type: ignore[attr-defined]
        if not isinstance(number, Real):
            raise UserError(f"{place}: {name!r} must be one number, not {value!r:.60}")
        if not math.isfinite(number):
            raise UserError(
                f"{place}: {name!r} is {number}. Leave a value out where it is undefined"
            )
        values[name] = float(number)
    return values


def _reason(error: Exception) -> str:
    message = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    return f"not measured: {message}"[:_LONGEST_NOTE]


def _mean(name: str, values: Sequence[float]) -> Metric:
    if set(values) <= {0, 1}:  # the interval of a mean would have zero width if all units agreed
        return statistics.proportion(name, "id", sum(values), len(values))
    return statistics.mean(name, "id", values, "no unit has this value")
