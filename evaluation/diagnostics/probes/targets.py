"""Turns a world's declarations into the prefixes that a model reads and the targets to decode."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from random import Random

import numpy as np

from evaluation import features, statistics
from evaluation.kinds import require
from evaluation.protocols import Array, TextModel
from simulators.extras import HasQuantities
from simulators.prefix_sets import PrefixSet
from simulators.probe_targets import HasProbeGroups, HasQuestionLabels, HasQuestionTokens
from simulators.token_worlds import TokenSequence, TokenWorld
from simulators.trajectories import TrajectoryWorld
from simulators.worlds import Question, QuestionWorld, World

ACCURACY, R2 = "state_accuracy", "r2"
RAW_INPUTS, LAST_TOKEN = "raw inputs", "last token alone"
LAST_OBSERVATION = "last observation alone"

# Neighbouring prefixes carry similar information, and each takes memory in every layer.
_PREFIXES_PER_SEQUENCE = 12
_TIMES_PER_TRAJECTORY = 6
# Pooled quantities, such as accelerations in close passes, have outliers that would dominate R².
_KEPT_QUANTILE = 0.98
# Past both limits, a classifier would need gigabytes only to fail on labels it was not trained on.
_MAX_CLASSES, _MAX_UNSEEN_SHARE = 2000, 0.6

Sizes = Sequence[tuple[str, int]]
"""(split, number of items) pairs: `train`, then `dev`, and then the test splits."""


@dataclass(frozen=True)
class Target:
    """What one probe decodes: an encoding of the state, a quantity, or a group of quantities."""

    metric: str
    name: str
    in_headline: bool = True
    """Whether the target counts towards the headline metric."""


@dataclass(frozen=True)
class ProbeSet:
    """The prefixes of one split. Each of their sequences is an independent unit."""

    prefixes: PrefixSet
    values: dict[Target, Array]
    """The true values of each target, as `[prefix, part]`. Classes are given as numbers."""
    inputs: Callable[[], Array]
    """Returns the features of the control that has no model, as `[prefix, feature]`."""


@dataclass(frozen=True)
class ProbeData:
    """The sets on which probes are fitted, chosen and tested."""

    train: ProbeSet
    dev: ProbeSet
    tests: dict[str, ProbeSet]
    inputs_name: str
    """Names the control that reads the inputs without a model."""
    if_missing: str = ""
    """The reason to show for a requested split that is missing from `tests`."""
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)


def metric_names(world: World) -> list[str]:
    if isinstance(world, HasProbeGroups):
        return list(world.probe_groups())
    return [ACCURACY if isinstance(world, TokenWorld | HasQuestionLabels) else R2]


def probe_data(world: World, model: object, sizes: Sizes) -> ProbeData:
    """Returns the prefixes and targets for each split in `sizes`.

    If a world has both questions and trajectories, it uses whichever the model reads.
    """
    reads_text = isinstance(model, TextModel)
    if isinstance(world, TokenWorld):
        return _token_world_data(world, sizes)
    if isinstance(world, TrajectoryWorld) and not (reads_text and isinstance(world, HasQuantities)):
        return _trajectory_world_data(world, sizes)

    def prompts(questions: Sequence[Question]) -> PrefixSet:
        """Returns the prompts without their answers, so that no answer reaches the activations."""
        if reads_text:
            return PrefixSet.whole([question.prompt for question in questions])
        return PrefixSet.whole(require(world, HasQuestionTokens).question_tokens(questions))

    sets, classes = [], _ClassNumbering()
    for size in sizes:
        if isinstance(world, HasQuestionLabels):
            questions = require(world, QuestionWorld).questions(*size)
            values = classes.numbered(map(world.question_labels, questions))
            inputs = list(map(world.question_inputs, questions))
        else:
            questions, facts = features.questions_with_quantities(world, *size)
            values = {
                Target(R2, name, name in facts[0].derived): np.array(
                    [[(fact.stated | fact.derived)[name]] for fact in facts]
                )
                for name in facts[0].stated | facts[0].derived
            }
            inputs = [fact.inputs for fact in facts]
        sets.append(ProbeSet(prompts(questions), values, partial(np.array, inputs)))
    return _joined(sizes, sets, RAW_INPUTS)


def _joined(sizes: Sizes, sets: Sequence[ProbeSet], inputs_name: str) -> ProbeData:
    """Combines one set for each split, and drops the test splits that have no prefixes."""
    tests = zip(sizes[2:], sets[2:], strict=True)
    with_prefixes = {split: test for (split, _), test in tests if test.prefixes.sequences}
    return ProbeData(sets[0], sets[1], with_prefixes, inputs_name)


class _ClassNumbering:
    """Numbers the labels of each coding in the order in which they first appear."""

    def __init__(self) -> None:
        self.numbers: dict[str, dict[Hashable, int]] = defaultdict(dict)

    def numbered(self, labels: Iterable[Mapping[str, Sequence[Hashable]]]) -> dict[Target, Array]:
        """Converts each prefix's labels to class numbers, as `[prefix, part]` for each coding."""
        rows = defaultdict(list)
        for codings in labels:
            for coding, parts in codings.items():
                numbers = self.numbers[coding]
                rows[coding].append([numbers.setdefault(part, len(numbers)) for part in parts])
        return {
            Target(ACCURACY, coding, in_headline=index == 0): np.array(rows[coding])
            for index, coding in enumerate(rows)
        }


def _token_world_data(world: TokenWorld, sizes: Sizes) -> ProbeData:
    classes = _ClassNumbering()
    sets = [_token_prefixes(world, split, count, classes) for split, count in sizes]
    data = _joined(sizes, sets, LAST_TOKEN)
    if reason := _why_unlearnable(world, data.train, data.dev):
        return replace(data, tests={}, if_missing=reason)
    names = {coding: list(map(str, labels)) for coding, labels in classes.numbers.items()}
    dev = data.tests.get("dev", data.dev)  # where `dev` is tested, the same items choose the layer
    return replace(data, dev=dev, if_missing="no string is this long", class_names=names)


def _why_unlearnable(world: TokenWorld, train: ProbeSet, dev: ProbeSet) -> str:
    """Returns the reason why no probe can be trained on these labels, or "" if one can."""
    if not any(labels.any() for labels in train.values.values()):
        return "training shows only one state"
    if not dev.values:
        return "dev has no prefix on which to choose the layer"
    if type(world).probe_labels is not TokenWorld.probe_labels:
        return ""  # the world has chosen its labels, as a large street map does
    for target, labels in train.values.items():
        unseen = np.mean(dev.values[target] > labels.max())
        if labels.max() >= _MAX_CLASSES and unseen > _MAX_UNSEEN_SHARE:
            return (
                f"{unseen:.0%} of the labels on dev never occur in training; let the world's "
                "probe_labels name the parts of a state"
            )
    return ""


def _token_prefixes(
    world: TokenWorld, split: str, count: int, classes: _ClassNumbering
) -> ProbeSet:
    """Samples prefixes from a split's sequences, and labels each with its state.

    A whole sequence belongs to one split, so no route or string leaks into a test.
    """
    random, is_long = Random(split), split.startswith("ood")
    sequences: list[TokenSequence] = []
    lengths, states = [], []
    for tokens in world.long_sequences(count) if is_long else world.sequences(split, count):
        allowed = world.probe_lengths(tokens, split if is_long else "id")
        if chosen := sorted(random.sample(allowed, min(len(allowed), _PREFIXES_PER_SEQUENCE))):
            sequences.append(tokens[: chosen[-1]])
            lengths.append(chosen)
            path = world.path(tokens)
            states += [path[length] for length in chosen]

    def last_tokens() -> Array:
        rows = zip(sequences, lengths, strict=True)
        last = np.array(
            [tokens[length - 1] if length else -1 for tokens, chosen in rows for length in chosen]
        )
        return np.array(last[:, None] == range(len(world.vocabulary())), np.float32)

    values = classes.numbered(map(world.probe_labels, states))
    return ProbeSet(PrefixSet(sequences, lengths), values, last_tokens)


def _trajectory_world_data(world: TrajectoryWorld, sizes: Sizes) -> ProbeData:
    sizes = [(split, count) for split, count in sizes if split in ("train", "dev", "id")]
    sets = [_trajectory_prefixes(world, *size) for size in sizes]
    for target, values in list(sets[0].values.items()) if isinstance(world, HasProbeGroups) else ():
        # One R² pools the parts of a group, so they need one scale. It is taken from train.
        limit = np.quantile(abs(values), _KEPT_QUANTILE, axis=0)
        scaled = statistics.standardiser(values.clip(-limit, limit))
        for probe_set in sets:
            probe_set.values[target] = scaled(probe_set.values[target].clip(-limit, limit))
    data = _joined(sizes, sets, LAST_OBSERVATION)
    return replace(data, if_missing="this split has questions, but no trajectories")


def _trajectory_prefixes(world: TrajectoryWorld, split: str, count: int) -> ProbeSet:
    """Takes prefixes that end in the later half of each trajectory, by which time a long
    context can have revealed the whole state.
    """
    trajectories = world.trajectories(split, count)
    span = trajectories.times
    later = np.linspace(span.stop // 2, span[-1], _TIMES_PER_TRAJECTORY).astype(int)
    times = np.tile(np.unique(later), (len(trajectories.states), 1))
    if isinstance(world, HasProbeGroups):
        values = {
            Target(metric, metric.removesuffix("_r2")): trajectories.at(times, *quantities)
            for metric, quantities in world.probe_groups().items()
        }
    else:
        components = zip(world.state_names(), trajectories.at(times).T, strict=True)
        values = {Target(R2, name): column[:, None] for name, column in components}
    observed, lengths = list(trajectories.observed), trajectories.prefixes(times).lengths
    last = [
        rows[length - 1]
        for rows, chosen in zip(observed, lengths, strict=True)
        for length in chosen
    ]
    return ProbeSet(PrefixSet(observed, lengths), values, partial(np.array, last))
