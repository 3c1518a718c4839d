"""The lineage of a run: its own spec, and those of the runs whose trained model it builds on."""

from collections.abc import Sequence
from dataclasses import dataclass

from evaluation.kinds import Method, ModelKind
from evaluation.methods import defaults
from evaluation.methods.zero_shot import ZeroShot
from evaluation.spec_checks import check_combination
from evaluation.specs import RunSpec
from simulators.kinds import Ability, UserError, digest

MAX_CHAIN = 20
SMOKE_CAVEAT = "smoke run, not a result"


@dataclass(frozen=True)
class Lineage:
    """The specs of a run and of the runs that it builds on, oldest first."""

    specs: Sequence[RunSpec]

    def __post_init__(self) -> None:
        later = [spec.continuing(self.root) for spec in self.specs[1:]]
        object.__setattr__(self, "specs", [*self.specs[:1], *later])

    @property
    def root(self) -> ModelKind:
        return self.specs[0].model

    @property
    def methods(self) -> list[Method]:
        return [spec.method for spec in self.specs]

    @property
    def offers(self) -> frozenset[Ability]:
        """The abilities that the model has once the last run has finished."""
        of_model = self.root.offered() - self.root.lacks(type(self.specs[-1].world))
        return of_model.union(*(method.offers for method in self.methods))

    @property
    def is_smoke(self) -> bool:
        """Whether the last run is a smoke run, or builds on one."""
        return any(spec.smoke is not None for spec in self.specs)

    def model_label(self) -> str:
        """Returns the title of a table's row."""
        return "Smoke: " * self.is_smoke + self.specs[0].as_declared().model.label()

    def model_caveat(self) -> str:
        return "; ".join(filter(None, [SMOKE_CAVEAT * self.is_smoke, self.root.caveat]))

    def _changes(self) -> list[RunSpec]:
        """Returns the runs that affect the result: all that trained, and the last with a method."""
        changes = [spec for spec in self.specs if not isinstance(spec.method, ZeroShot)]
        return [spec for spec in changes[:-1] if spec.method.trains] + changes[-1:]

    def column(self) -> str:
        """Returns the chain of methods as the title of a table's column.

        Training in another world names that world, because it changes what is out of distribution.
        """
        here = self.specs[-1].world.fingerprint()
        return " → ".join(
            spec.as_declared().method.label()
            + f" (on {spec.world.label()})"
            * (spec.method.trains and spec.world.fingerprint() != here)
            for spec in self._changes() or self.specs[-1:]
        )

    def caveat(self) -> str:
        return "".join(spec.method.caveat for spec in self._changes()[-1:])

    def seeds(self) -> str:
        return " → ".join(str(spec.seed) for spec in self.specs)

    def configuration_key(self) -> str:
        """Returns a key shared by runs that differ only in their seeds, and so can be pooled."""
        return digest([spec.keyed_values() for spec in self.specs])

    def check(self) -> None:
        """Raises UserError, naming the field, unless the last spec can work."""
        if len(self.specs) > MAX_CHAIN:
            raise UserError(f"model.id: at most {MAX_CHAIN} runs can build on each other")
        spec, changes = self.specs[-1], self._changes()
        if defaults.reads_characters(self.root) and dict(spec.model).get("max_new_tokens"):
            raise UserError("model.max_new_tokens: a network from scratch has no such limit")
        check_combination(
            spec.world,
            self.root,
            self.methods,
            spec.diagnostics,
            deciding_method=changes[-1].method if changes else None,
            selects=bool(spec.select),
        )
