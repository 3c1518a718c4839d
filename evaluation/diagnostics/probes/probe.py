from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, Literal

from evaluation.checks import CardTest
from evaluation.diagnostics.probes.orbit_probe import TARGETS, OrbitProbe
from evaluation.diagnostics.probes.quantity_probe import QuantityProbe
from evaluation.diagnostics.probes.state_probe import StateProbe
from evaluation.diagnostics.split_based import SplitDiagnostic
from evaluation.kinds import OVERLAP_MEASURES, Subject
from evaluation.protocols import Array
from evaluation.results import Metric, MetricInfo, Report, UnitResult
from simulators.kinds import Ability, UserError, advanced
from simulators.orbits.world import Orbits
from simulators.token_worlds import TokenSequence, TokenWorld
from simulators.worlds import Json, World


class Probe(SplitDiagnostic):
    """Linear probes read the world's quantities, or its state, from each layer."""

    kind: Literal["probe"] = "probe"
    title = "Probe"
    card_settings: ClassVar[Mapping[str, Json]] = {"n": 100}
    card_tests = (
        CardTest(
            "readable",
            "state_accuracy",
            "A linear probe reads the state with {} accuracy.",
            priority=1,
        ),
        CardTest("readable", "r2", "A linear probe reads the state with an R² of {}.", priority=2),
        CardTest(
            "readable", "force_r2", "A linear probe reads the force with an R² of {}.", priority=3
        ),
    )
    trivial_controls: ClassVar[Mapping[str, str]] = {
        "random weights": "Random weights give",
        "last token alone": "The last token alone gives",
        "raw inputs": "The raw inputs give",
    }
    needs = frozenset({Ability.PROBE_TARGETS, Ability.HIDDEN_STATES})
    leading = 2
    measures: ClassVar[Mapping[str, MetricInfo]] = {
        "r2": MetricInfo("Probe R²", best="high"),
        "state_accuracy": MetricInfo("Probe accuracy", best="high", share=True),
        "force_r2": MetricInfo("Probe R² for the force"),
        "ellipse_r2": MetricInfo("Probe R² for the ellipse"),
    } | OVERLAP_MEASURES
    scorer_version = 2

    samples: int = advanced(600, ge=10, le=20_000)
    """Items of `train` on which the probes are fitted."""
    dev_items: int = advanced(150, ge=10, le=2000)
    """Items of `dev` on which the layer, and any penalty, is chosen."""
    random_weights: bool = advanced(True)
    """Probe an untrained copy too, as a control. It needs as much memory again."""

    @classmethod
    def metric_names(cls, world: World) -> list[str]:
        if isinstance(world, Orbits):
            return list(TARGETS)
        return ["state_accuracy" if isinstance(world, TokenWorld) else "r2"]

    def check(self, world: World) -> None:
        super().check(world)
        if "train" in self.splits:
            raise UserError("splits: probes are fitted on train, so they cannot be tested on it")

    def _of(self, world: World) -> QuantityProbe | StateProbe | OrbitProbe:
        sizes = self.tested_splits(world), self.n, self.samples, self.dev_items
        if isinstance(world, TokenWorld):
            return StateProbe(world, *sizes, self.random_weights)
        if isinstance(world, Orbits):
            return OrbitProbe(world, *sizes, self.random_weights)
        return QuantityProbe(world, *sizes, self.random_weights)

    def units(self, world: World, subject: Subject) -> list[str]:
        return self._of(world).units(subject)

    def measure(
        self, world: World, subject: Subject, units: Sequence[str], seed: int
    ) -> Iterator[UnitResult]:
        return self._of(world).measure(subject, units, seed)

    def summarise(self, world: World, units: Mapping[str, Json]) -> Report:
        return self._of(world).summarise(units)

    def sampled_sequences(self, world: World) -> Sequence[TokenSequence]:
        probe = self._of(world)
        return probe.sampled_sequences() if isinstance(probe, StateProbe) else []

    def summarise_subset(
        self, world: World, units: Mapping[str, Json], keep: Array
    ) -> list[Metric]:
        probe = self._of(world)
        return probe.summarise_subset(units, keep) if isinstance(probe, StateProbe) else []
