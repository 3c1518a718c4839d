"""What the diagnostics of levers have in common."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from pydantic import Field

from evaluation.diagnostics.sequences.base import percent
from evaluation.kinds import ORACLE, Diagnostic, Subject, require
from evaluation.lever import estimators
from evaluation.protocols import Array
from evaluation.results import Item, Metric, Report, UnitResult
from simulators.kinds import Ability, advanced
from simulators.lever.world import MOST_INPUTS, Lever
from simulators.worlds import Json, World

_BLOCK = 2500


class LeverDiagnostic(Diagnostic):
    needs = frozenset({Ability.LEVER, Ability.CHANCES})
    uses_seed = False

    n: int | None = Field(None, ge=1, le=MOST_INPUTS)
    """Inputs. By default all or, of more than 10,000, that many fixed draws."""
    items: int = advanced(25, ge=0, le=MOST_INPUTS)
    """How many of the first are kept as items. All are scored."""

    @abstractmethod
    def cases(self, world: Lever) -> Array:
        """Indexed by case, the inputs that it compares, and variable."""

    @abstractmethod
    def totals(self, true: Array, given: Array) -> list[float]:
        """Sums over cases. Each array is indexed by case and input."""

    @abstractmethod
    def metrics(self, world: Lever, totals: Array) -> list[Metric]: ...

    @abstractmethod
    def judge(self, true: Array, given: Array) -> tuple[str, float, float | None]:
        """One case's verdict, score and error."""

    def units(self, world: World, subject: Subject) -> list[str]:
        return list(map(str, range(0, max(1, len(self.cases(require(world, Lever)))), _BLOCK)))

    def measure(
        self, world: World, subject: Subject, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        lever = require(world, Lever)
        model = estimators.estimator(subject, lever)
        for start in map(int, units):
            cases = self.cases(lever)[start : start + _BLOCK]
            inputs, shape = cases.reshape(-1, cases.shape[-1]), cases.shape[:2]
            size = model.batch_size
            parts = [model.estimate(inputs[at : at + size]) for at in range(0, len(inputs), size)]
            given = np.concatenate([[], *(part.probabilities for part in parts)]).reshape(shape)
            details = [detail for part in parts for detail in part.details][:: shape[1]]
            true, kept = lever.true_probabilities(inputs).reshape(shape), max(0, self.items - start)
            prompts = np.reshape(lever.prompts(inputs[: kept * shape[1]]), (-1, shape[1]))
            items = [
                self._item(start + at, cases[at], own, true[at], given[at], details[at : at + 1])
                for at, own in enumerate(prompts)
            ]
            yield UnitResult({str(start): self.totals(true, given)}, items)

    def _item(
        self, number: int, inputs: Array, prompts: Array, true: Array, given: Array, details: Json
    ) -> Item:
        def said(probabilities: Array) -> str:
            return "p(L) = " + ", then ".join(
                "none" if np.isnan(c) else percent(c) for c in probabilities
            )

        verdict, score, error = self.judge(true, given)
        data = {"given": {"inputs": inputs.tolist()}, "prediction": given.tolist()}
        return Item(
            id=f"{'input' if len(inputs) == 1 else 'pair'}-{number + 1}",
            split="id",
            prompt="\n".join(prompts),
            gold=said(true),
            output=said(given),
            verdict="no_answer" if np.isnan(given).any() else verdict,
            score=score,
            error=error,
            data=data | (details[0] if details else {}),
        )

    def summarise(self, world: World, units: Mapping[str, Json]) -> Report:
        totals = np.sum([units[unit] for unit in sorted(units)], axis=0)
        return Report(self.metrics(require(world, Lever), totals))

    def control_models(self, world: World) -> tuple[str, ...]:
        return (ORACLE, *world.baselines)
