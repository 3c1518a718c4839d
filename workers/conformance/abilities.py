"""Holds a world or a loaded model to the abilities that its kind offers."""

from collections.abc import Sequence
from typing import Any

from evaluation.activations import HasActivations
from evaluation.diagnostics.sequences.top_k import ListsTopTokens
from evaluation.lever.classical import Unfitted
from evaluation.methods.lora import AdapterTraining
from evaluation.protocols import (
    Answerer,
    OpenModel,
    PositionModel,
    ReadsTokensAsText,
    SequenceModel,
    TextModel,
    Trainable,
    TrainableModel,
)
from simulators import extras
from simulators.automata.finite import FiniteWorld
from simulators.hidden_markov.beliefs import BeliefWorld
from simulators.kinds import Ability, Kind, UserError
from simulators.lever.world import Lever
from simulators.orbits.world import Orbits
from simulators.prefix_sets import HasTransferTasks
from simulators.probe_targets import HasContrasts, HasQuestionLabels
from simulators.taxi.routes import RouteFile
from simulators.taxi.world import Taxi
from simulators.token_worlds import TokenWorld
from simulators.trajectories import TrajectoryWorld
from simulators.worlds import QuestionWorld

PROTOCOLS: dict[Ability, Any] = {
    Ability.QUESTIONS: QuestionWorld,
    Ability.AUTOMATON: TokenWorld,
    Ability.TOKENS: TokenWorld,
    Ability.BELIEFS: BeliefWorld,
    Ability.PROBABILITIES: TokenWorld,
    Ability.FINITE: FiniteWorld,
    Ability.QUANTITIES: extras.HasQuantities,
    Ability.TRAJECTORIES: TrajectoryWorld,
    Ability.ORBITS: Orbits,
    Ability.TRANSFER: HasTransferTasks,
    Ability.LEVER: Lever,
    Ability.FITTING: Unfitted,
    Ability.STREETS: Taxi,
    Ability.STATEMENTS: extras.HasStatements,
    Ability.ROUTES: RouteFile,
    Ability.NEXT_TOKEN: SequenceModel | ReadsTokensAsText,
    Ability.TOP_TOKENS: SequenceModel | ReadsTokensAsText | ListsTopTokens,
    Ability.PRETRAINING: Trainable,
    Ability.HIDDEN_STATES: HasActivations,
    Ability.PROBE_TARGETS: HasQuestionLabels,
    Ability.NUMERIC: extras.NumericAnswers,
    Ability.WORKING: extras.ShowsWorking,
    Ability.SIMULATOR: extras.OffersSimulator,
    Ability.MOTION: extras.HasMotion,
    Ability.ARITHMETIC: extras.HasArithmetic,
    Ability.CONTRASTS: HasContrasts,
    Ability.ANSWERS: Answerer | TextModel,
    Ability.TEXT: TextModel,
    Ability.TRAINING: TrainableModel,
    Ability.ADAPTER: AdapterTraining,
    Ability.INTERNALS: OpenModel,
    Ability.COORDINATES: PositionModel,
}
"""What an object with each ability is an instance of. An ability that a plugin adds has none."""


def unmet(kind: Kind, objects: Sequence[object]) -> list[Ability]:
    """Returns the abilities that the kind offers, but that none of the objects has."""
    return [
        ability
        for ability in sorted(kind.offers & PROTOCOLS.keys())
        if not any(isinstance(candidate, PROTOCOLS[ability]) for candidate in objects)
    ]


def check(kind: Kind, objects: Sequence[object]) -> None:
    if missing := unmet(kind, objects):
        raise UserError(
            f"It declares that it is {' and '.join(missing)}, but lacks the members for that. "
            "Remove this from `offers`."
        )
