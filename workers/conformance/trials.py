"""What the checks share: their findings, and small trial runs that store nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import ValidationError

from evaluation.experiment import restore
from evaluation.kinds import Diagnostic, ModelKind
from evaluation.memory_workspace import MemoryWorkspace
from evaluation.models.controls import Oracle
from evaluation.plugins.loading import place_in_plugin
from evaluation.registry import KINDS
from evaluation.results import Report
from evaluation.specs import RunSpec
from simulators.kinds import Kind, UserError, is_plugin
from simulators.worlds import Json, World
from store.settings import Settings
from workers.subjects import root_model

Check = Callable[[], str | None]
"""Raises UserError for a fault. It may return a remark on something that is no fault."""


@dataclass(frozen=True)
class Finding:
    text: str
    is_fault: bool = True


def explain(error: BaseException) -> str:
    """Returns a check's own message, or else the error with the plugin's line that raised it."""
    if isinstance(error, UserError):
        return str(error)
    place = place_in_plugin(error)
    return f"{type(error).__name__}: {str(error)[:500]}" + (f" ({place})" if place else "")


def with_defaults(kind: type[Kind]) -> Kind:
    """Returns the kind with its defaults, and the first example of each required parameter."""
    values = {}
    for name, field in kind.model_fields.items():
        if field.is_required() and not field.examples:
            raise UserError(
                f"The parameter `{name}` has no value to check the kind with. Give it a default, "
                "or an example as in `pydantic.Field(examples=[...])`."
            )
        if field.is_required() and field.examples:
            values[name] = field.examples[0]
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise UserError(f"Its default parameters are refused: {error.errors()[0]['msg']}") from None


def trial_worlds() -> Iterator[World]:
    """Yields each world with its default parameters, those of plugins first."""
    for key in sorted(KINDS["worlds"], key=lambda key: not is_plugin(key)):
        try:
            world = with_defaults(KINDS["worlds"][key])
        except UserError:
            continue  # the world's own check reports it
        if isinstance(world, World) and not world.names_file():
            yield world


@contextmanager
def loaded(model: ModelKind, world: World, settings: Settings) -> Iterator[object]:
    """Loads a model as a worker does."""
    with TemporaryDirectory(prefix="worldlab-") as folder:
        spec = RunSpec(world=world, model=model)
        yield root_model(settings, [spec], MemoryWorkspace(Path(folder)))


def measure(diagnostic: Diagnostic, world: World, model: object) -> Report:
    """Returns what a diagnostic reports of a loaded model, without any controls."""
    subject, units = restore(model, world, ()), dict[str, Json]()
    for result in diagnostic.measure(world, subject, diagnostic.units(world, subject), seed=0):
        units |= result.units
    return diagnostic.summarise(world, units)


def oracle_score(diagnostic: Diagnostic, world: World, name: str) -> dict[str, float | None]:
    """Returns the oracle's value of a metric in each split."""
    with TemporaryDirectory(prefix="worldlab-") as folder:
        oracle = Oracle().build(world, 0, MemoryWorkspace(Path(folder)))
    metrics = measure(diagnostic, world, oracle).metrics
    return {m.split: m.value for m in metrics if m.name == name and not m.labels}
