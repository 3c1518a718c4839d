"""Checks at launch that a world, a model, its methods and the diagnostics can work together."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from evaluation.grids.dev import check_selectable
from evaluation.kinds import Diagnostic, Method, ModelKind
from evaluation.methods import defaults
from evaluation.methods.lora import TextTraining
from evaluation.methods.training import MAX_SAMPLES
from evaluation.models.scratch import Scratch
from simulators.kinds import Ability, Kind, UserError, combined_abilities
from simulators.token_worlds import TokenWorld
from simulators.worlds import World

_ASKING = {Ability.ANSWERS, Ability.CHANCES}


def check_combination(
    world: World,
    model: ModelKind,
    methods: Sequence[Method],
    diagnostics: Sequence[Diagnostic],
    *,
    deciding_method: Method | None,
    selects: bool,
) -> None:
    """Raises UserError, naming the field, unless a run of these kinds can work.

    `methods` are those of the runs that this run builds on, followed by its own. `deciding_method`
    is the last of them that is not `zero_shot`. `selects` says that the run is a candidate in a
    choice on `dev`.
    """
    *earlier_methods, method = methods
    offered = combined_abilities(
        world.offers, model.offered(), *(m.offers for m in earlier_methods)
    ) - model.lacks(type(world))

    @contextmanager
    def checking(path: str, kind: Kind) -> Iterator[None]:
        needed = kind.needed() if isinstance(kind, ModelKind) else kind.needs
        if missing := sorted(needed - offered):
            refusal = (
                f"{path}: {kind.title} needs {' and '.join(missing)}, "
                f"so it cannot run with {model.label()} on {world.title}"
            )
            reasons = filter(None, map(world.why_lacking.get, missing))
            raise UserError(". ".join([refusal, *dict.fromkeys(reasons)]))
        for ability, reason in world.withheld().items():
            if ability in kind.needs:
                raise UserError(f"{path}: {kind.title} cannot run here, because {reason}")
        try:
            yield
        except UserError as error:
            raise UserError(f"{path}.{error}") from None

    with checking("model", model):
        model.check(world)
        if defaults.is_untrained_reader(model, methods[0]):
            raise UserError(
                "reads: a network reads characters only if its method trains on text, as finetune "
                "does. Leave this parameter out"
            )
    for earlier in earlier_methods:
        with checking("model", earlier):
            pass  # only its needs are checked, as it has already run
    with checking("method", method):
        model.check_method(method)
        is_streamed = isinstance(method, TextTraining) and method.streams_text()
        if is_streamed and not isinstance(model, Scratch):
            raise UserError(f"samples: only a network from scratch can take over {MAX_SAMPLES:,}")
        method.check(world, earlier_methods)
    for index, diagnostic in enumerate(diagnostics):
        with checking(f"diagnostics.{index}", diagnostic):
            diagnostic.check(world)
            diagnostic.check_method(deciding_method or method)
            never_asks = diagnostic.needs and not diagnostic.needs & _ASKING
            if deciding_method and not deciding_method.trains and never_asks:
                raise UserError(
                    f"kind: {diagnostic.title} reads the model itself, which "
                    f"{deciding_method.title} does not change. Use another method"
                )
        with checking("model", model):
            model.check_diagnostic(world, diagnostic)
    if selects:
        check_selectable(diagnostics[0], world, model)
    if isinstance(world, TokenWorld):
        tested = {split for diagnostic in diagnostics for split in diagnostic.tested_splits(world)}
        lengths = [world.lengths(s).stop for s in world.test_splits() if s in {"id", *tested}]
        lengths += [world.longest_sample()]
        lengths += [dict(diagnostic).get("max_length") or 0 for diagnostic in diagnostics]
        with checking("model", model):
            model.check_length(max(lengths))
