"""The names that `worldlab` offers. Importing this module imports the lab, but not torch."""

from evaluation.diagnostics.custom import Diagnostic, Item
from evaluation.models.wrapped import Model
from evaluation.registry import register
from simulators.hidden_markov.beliefs import BeliefWorld
from simulators.token_worlds import TokenWorld
from simulators.trajectories import TrajectoryWorld
from simulators.worlds import QuestionWorld

__all__ = [
    "BeliefWorld",
    "Diagnostic",
    "Item",
    "Model",
    "QuestionWorld",
    "TokenWorld",
    "TrajectoryWorld",
    "register",
]
