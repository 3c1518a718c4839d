"""Describes what a probe reads from the model at one step, beside the true state."""

from collections.abc import Mapping, Sequence

from evaluation.exploring.truth import first_labels, label_grid
from evaluation.protocols import Array
from simulators.hidden_markov.beliefs import BeliefWorld
from simulators.token_worlds import State, TokenSequence, TokenWorld
from simulators.worlds import Json


def labels_picture(
    world: TokenWorld, tokens: TokenSequence, labels: Mapping[str, Sequence[object]]
) -> dict[str, Json]:
    """Draws a state that is given by its probe labels, marking where it is not the true state."""
    given = {"words": [list(tokens)]}
    if world.is_board and (boards := (world.sketch(given, {"labels": labels}) or {}).get("boards")):
        return {"figure": {"boards": [boards[-1] | {"name": ""}]}}
    true = first_labels(world, world.path(tokens)[-1])
    return {"grid": label_grid(next(iter(labels.values())), true)}


def state_reading(
    world: TokenWorld, tokens: TokenSequence, labels: Mapping[str, list[str]], edited: State | None
) -> dict[str, Json]:
    """Compares the labels with the true state and, after an edit, with the state it leads to."""
    [read], true = labels.values(), first_labels(world, world.path(tokens)[-1])
    if read == true:
        verdict, tone = "the true state", "pass"
    elif edited is not None and read == first_labels(world, edited):
        verdict, tone = "the edited state", "running"
    else:
        verdict, tone = "not the true state", "fail"
    right = sum(label == other for label, other in zip(read, true, strict=True))
    text = f"{read[0]:.400}" if len(read) == 1 else f"{right} of {len(read)} parts correct"
    reading = {"text": text, "verdict": verdict, "tone": tone}
    return reading | labels_picture(world, tokens, labels)


def belief_reading(world: BeliefWorld, state: State, read: Array) -> dict[str, Json]:
    """Lists the belief that the probe reads beside the true one."""
    true = list(map(float, world.belief(state)))
    return {
        "text": f"a belief that is off by at most {abs(read - true).max():.3f}",
        "beliefs": list(zip(world.hidden_states(), true, read.tolist(), strict=True)),
        "caption": "An affine map from all layers, fitted on training sequences. Its values can "
        "lie outside 0 to 1.",
    }
