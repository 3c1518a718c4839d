"""The base class of token worlds whose state is hidden."""

import json
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from simulators.kinds import Ability, UserError
from simulators.token_worlds import State, TokenWorld

_STATES_NAMED = 6
_SUM_TOLERANCE = 1e-6


class BeliefWorld(TokenWorld):
    """A token world in which a prefix fixes only a probability for each hidden state.

    The `state` that its methods take is what a Bayesian observer knows after a prefix: the belief,
    or any hashable value from which `belief` computes it. A subclass defines `hidden_states` and
    `probabilities`, besides `vocabulary`, `start` and `step`.
    """

    offers = frozenset({Ability.TOKENS, Ability.PROBABILITIES, Ability.BELIEFS})
    why_lacking: ClassVar[Mapping[Ability, str]] = dict.fromkeys(
        (Ability.AUTOMATON, Ability.PROBE_TARGETS, Ability.LEARNING, Ability.EDITABLE_STATE),
        "In this world a prefix fixes only a belief about the hidden state, not one true state",
    )

    @abstractmethod
    def hidden_states(self) -> Sequence[str]:
        """Returns the name of each hidden state."""

    @abstractmethod
    def probabilities(self, state: State) -> NDArray[np.float64]:
        """Returns the probability of each token, averaged over the belief."""

    def belief(self, state: State) -> Sequence[float]:
        """Returns the probability of each hidden state. By default that is the state itself."""
        return tuple(state)

    def state_name(self, state: State) -> str:
        return f"the belief {self.describe_belief(self.belief(state))}"

    # The members below are internal.

    def full_state_name(self, state: State) -> str:
        return json.dumps(list(map(float, self.belief(state))))

    def describe_belief(self, belief: Sequence[float]) -> str:
        """Lists the likeliest hidden states with their probabilities, in the states' order."""
        names = self.hidden_states()
        shown = sorted(np.argsort(np.negative(belief), kind="stable")[:_STATES_NAMED])
        parts = [f"{names[index]} {round(100 * belief[index], 1) + 0:g}%" for index in shown]
        return f"({', '.join(parts + ['…'] * (len(names) > len(shown)))})"

    def described_probabilities(self, text: str) -> dict[str, str]:
        """Returns the text of each probability that `describe_belief` wrote, by hidden state."""
        parts = (part.rpartition(" ") for part in text.partition("(")[2].rstrip(").").split(", "))
        return {name: share for name, _, share in parts if name in self.hidden_states()}

    def checked_beliefs(self, states: Sequence[State]) -> NDArray[np.float64]:
        """Returns the beliefs as `[state, hidden state]`. Raises UserError if one is malformed."""
        size, beliefs = len(self.hidden_states()), []
        for state in states:
            try:
                belief = list(map(float, self.belief(state)))
            except (TypeError, ValueError):
                belief = []
            if not (len(belief) == size and abs(sum(belief) - 1) < _SUM_TOLERANCE) or (
                min(belief) < 0
            ):
                raise UserError(
                    f"world: belief({state!r:.80}) must return {size} probabilities that sum to 1, "
                    "one for each of hidden_states()"
                )
            beliefs.append(belief)
        return np.reshape(beliefs, (len(beliefs), size))
