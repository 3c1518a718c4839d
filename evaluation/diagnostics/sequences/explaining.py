"""Reads the distributions in a stored item back, for the item's page."""

import re
from collections.abc import Mapping

from evaluation.diagnostics.sequences.base import percent
from evaluation.results import Explanation, Item
from simulators.kinds import Ability
from simulators.token_worlds import State, TokenWorld
from simulators.worlds import CORRECT

TRUTH, MODEL = "Truth", "Model"

_ENTRY = re.compile(r"“([^”]*)” ((?:under |at most )?[\d.e+-]+%(?: to [\d.e+-]+%)?)")
_MOST_LEGAL_SHOWN = 8


def listed_probabilities(text: str) -> dict[str, str]:
    """Returns the text of each probability that `describe_distribution` wrote, by its token."""
    return dict(_ENTRY.findall(text))


def beside_truth(world: TokenWorld, item: Item) -> dict[str, Mapping[str, str]]:
    """Returns the model's listed probabilities, and the truth for those and a few legal tokens."""
    predicted, state = listed_probabilities(item.output), last_state(world, item)
    legal, true = world.legal(state), world.probabilities(state)
    is_known = Ability.PROBABILITIES in world.offers - world.withheld().keys()
    truth = {
        name: "illegal" if token not in legal else percent(true[token]) if is_known else "legal"
        for token, name in enumerate(world.vocabulary())
        if name in predicted or token in legal[:_MOST_LEGAL_SHOWN]
    }
    return {TRUTH: truth, MODEL: predicted}


def last_state(world: TokenWorld, item: Item) -> State:
    return world.path(tuple(item.data["given"]["words"][0]))[-1]


def next_token(world: TokenWorld, item: Item) -> Explanation:
    """Explains an item of `next_token`, whose prediction is the model's likeliest token."""
    prediction, mistakes = item.data.get("prediction"), {}
    if prediction and item.verdict == "illegal":
        mistakes[world.vocabulary()[prediction["token"]]] = "likeliest, but illegal"
    return Explanation(prediction, beside_truth(world, item), mistakes)


def accepted_tokens(world: TokenWorld, item: Item, threshold: float) -> Explanation:
    """Explains an item whose model must give `threshold` or more to exactly the legal tokens."""
    columns, mistakes, prediction = beside_truth(world, item), {}, None
    legal, vocabulary = world.legal(last_state(world, item)), world.vocabulary()
    for name, text in columns[MODEL].items() if item.verdict != CORRECT else ():
        token, probability = vocabulary.index(name), float(text.removeprefix("under ")[:-1]) / 100
        if token in legal and probability < threshold:
            mistakes[name] = "legal, but rejected"
        elif token not in legal and probability >= threshold:
            mistakes[name], prediction = "illegal, but accepted", {"token": token}
    note = f"A token counts as accepted if the model gives it at least {percent(threshold)}."
    if item.verdict != CORRECT and not mistakes:
        note += " Only the likeliest tokens were stored, rounded, and they do not show the mistake."
    return Explanation(prediction, columns, mistakes, note)


def illegal_last_token(world: TokenWorld, item: Item) -> Explanation:
    """Explains a play whose output may end in an illegal token, which its drawn prefix lacks."""
    [played], opening = item.data["given"]["words"], item.data["given"].get("opening", ())
    for token, name in enumerate(world.vocabulary() if item.verdict == "illegal_token" else ()):
        if item.output.endswith(name) and item.output == world.spell(
            (*played[len(opening) :], token)
        ):
            return Explanation({"token": token})
    return Explanation()
