"""Loads a model kind as a worker does, and tests it on a few sequences."""

from collections.abc import Sequence
from contextlib import ExitStack

from evaluation.diagnostics.sequences.next_token import NextToken
from evaluation.kinds import ModelKind
from simulators.kinds import Ability, UserError, combined_abilities, is_plugin
from simulators.token_worlds import TokenWorld
from simulators.worlds import World
from store.settings import Settings
from workers.conformance import abilities
from workers.conformance.trials import explain, loaded, measure, trial_worlds

_SEQUENCES = 10


def check(kind: ModelKind, settings: Settings, examples: Sequence[object]) -> None:
    """Checks that a model kind has the abilities that it offers.

    A model may suit only one world, so worlds are tried until every ability has been seen.
    """
    models, failures = list(examples), dict[str, list[str]]()
    with ExitStack() as stack:
        for world in trial_worlds():
            if models and not abilities.unmet(kind, models):
                return
            if not kind.needed() <= combined_abilities(world.offers):
                continue
            try:
                kind.check(world)
                model = stack.enter_context(loaded(kind, world, settings))
                loss = _loss(kind, world, model)
            except Exception as error:
                failures.setdefault(explain(error), []).append(world.title)
                continue
            if is_plugin(kind.kind):
                _check_repeats(kind, world, loss, settings)
            models.append(model)
    if not models:
        raise UserError(
            "It works in none of the worlds, each with its default parameters. If it is made for "
            "other parameters, register a subclass of that world with those as defaults."
            + "".join(f"\nIn {', '.join(worlds)}: {why}" for why, worlds in failures.items())
        )
    abilities.check(kind, models)


def _loss(kind: ModelKind, world: World, model: object) -> float | None:
    """Returns None for a model that predicts no tokens in this world."""
    if not (isinstance(world, TokenWorld) and Ability.NEXT_TOKEN in kind.offers):
        return None
    metrics = measure(NextToken(n=_SEQUENCES), world, model).metrics
    loss = next(metric for metric in metrics if metric.name == "loss")
    if loss.value is None:
        raise UserError(f"Its loss is undefined: {loss.note}.")
    return loss.value


def _check_repeats(kind: ModelKind, world: World, loss: float | None, settings: Settings) -> None:
    if loss is None:
        return
    with loaded(kind, world, settings) as model:
        again = _loss(kind, world, model)
    if again is None or abs(again - loss) > 1e-4:
        raise UserError(
            f"load is not deterministic: in {world.title} the loss was {loss:.4f}, and {again:.4f} "
            "after loading again. Load saved weights, or seed the random ones."
        )
