"""The base class of the lever diagnostics."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

import numpy as np
from pydantic import Field

from evaluation.diagnostics.examples import stored_cases
from evaluation.diagnostics.sequences.base import percent
from evaluation.kinds import ORACLE, Diagnostic, Subject, require
from evaluation.lever import estimators
from evaluation.protocols import Array
from evaluation.results import Item, Metric, Report, UnitResult
from simulators.kinds import Ability, advanced
from simulators.lever.world import MOST_INPUTS, Lever
from simulators.worlds import CORRECT, Json, World

_CASES_PER_UNIT = 2500


class LeverDiagnostic(Diagnostic):
    """Compares the model's probability that a lever tips left with the true probability.

    A case is one input, or a pair of inputs that are compared with each other.
    """

    needs = frozenset({Ability.LEVER, Ability.CHANCES})
    uses_seed = False
    wrong_verdict: ClassVar[str]

    n: int | None = Field(None, ge=1, le=MOST_INPUTS)
    """The number of inputs. By default all of them, or a fixed sample of 10,000 if there are more.
    """
    items: int = advanced(25, ge=0, le=MOST_INPUTS)
    """How many of the first cases are stored as items. A right or a wrong case is added if they
    have none. All cases are scored.
    """

    @abstractmethod
    def cases(self, world: Lever) -> Array:
        """Returns the test cases, as `[case, input, variable]`."""

    @abstractmethod
    def totals(self, true: Array, predicted: Array) -> list[float]:
        """Returns sums over the cases, from true and predicted probabilities as `[case, input]`."""

    @abstractmethod
    def metrics(self, world: Lever, totals: Array) -> list[Metric]:
        """Returns the metrics, given `totals` summed over all cases."""

    @abstractmethod
    def are_right(self, true: Array, predicted: Array) -> Array:
        """Says whether each case is right, from probabilities as `[case, input]`."""

    def error(self, true: Array, predicted: Array) -> float | None:
        """Returns one case's error from 0 to 1, or None if a case is only right or wrong."""
        return None

    def units(self, world: World, subject: Subject) -> list[str]:
        return list(
            map(str, range(0, max(1, len(self.cases(require(world, Lever)))), _CASES_PER_UNIT))
        )

    def measure(
        self, world: World, subject: Subject, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        lever = require(world, Lever)
        model = estimators.estimator(subject, lever)
        for start in map(int, units):
            cases = self.cases(lever)[start : start + _CASES_PER_UNIT]
            inputs, shape = cases.reshape(-1, cases.shape[-1]), cases.shape[:2]
            size = model.batch_size
            parts = [model.estimate(inputs[at : at + size]) for at in range(0, len(inputs), size)]
            predicted = np.concatenate([[], *(part.probabilities for part in parts)]).reshape(shape)
            details = [detail for part in parts for detail in part.details][:: shape[1]]
            true = lever.true_probabilities(inputs).reshape(shape)
            first = range(min(self.items - start, len(cases)))
            stored = stored_cases(self.are_right(true, predicted), first) if self.items else {}
            items = [
                self._item(
                    f"{start + index + 1}{suffix}",
                    cases[index],
                    lever.prompts(cases[index]),
                    true[index],
                    predicted[index],
                    details[index : index + 1],
                )
                for index, suffix in stored.items()
            ]
            yield UnitResult({str(start): self.totals(true, predicted)}, items)

    def _item(
        self,
        name: str,
        inputs: Array,
        prompts: Sequence[str],
        true: Array,
        predicted: Array,
        details: Json,
    ) -> Item:
        def describe(probabilities: Array) -> str:
            return "p(L) = " + ", then ".join(
                "none" if np.isnan(p) else percent(p) for p in probabilities
            )

        [is_right], error = self.are_right(true[None], predicted[None]), self.error(true, predicted)
        verdict = CORRECT if is_right else self.wrong_verdict
        data = {"given": {"inputs": inputs.tolist()}, "prediction": predicted.tolist()}
        return Item(
            id=f"{'input' if len(inputs) == 1 else 'pair'}-{name}",
            split="id",
            prompt="\n".join(prompts),
            gold=describe(true),
            output=describe(predicted),
            verdict="no_answer" if np.isnan(predicted).any() else verdict,
            score=float(is_right) if error is None else 1 - error,
            error=error,
            data=data | (details[0] if details else {}),
        )

    def summarise(self, world: World, units: Mapping[str, Json]) -> Report:
        totals = np.sum([units[unit] for unit in sorted(units)], axis=0)
        return Report(self.metrics(require(world, Lever), totals))

    def control_models(self, world: World) -> tuple[str, ...]:
        return (ORACLE, *world.baselines)
