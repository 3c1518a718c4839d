"""Turns a run's settings into nominal seconds and bytes, without loading or asking for a model."""

import re
from collections.abc import Sequence

from evaluation.kinds import Diagnostic, ModelKind, PlainModelKind
from evaluation.models.hf import STAND_IN
from evaluation.models.scratch import Scratch
from evaluation.specs import RunSpec
from simulators.kinds import Ability, is_plugin
from simulators.worlds import SequenceWorld, World

# These are orders of magnitude, for a few CPU cores and for one data-centre GPU in bfloat16.
CPU, GPU = 3e10, 1e14
"""Operations per second."""
ONE_PASS = ("accuracy", "next_token", "next_position", "tv_distance", "structure")
"""The diagnostics whose work is one pass of the model over each item."""

_SECONDS_PER_STEP, _SECONDS_PER_ITEM, _SECONDS_PER_REQUEST = 0.003, 2e-4, 1.0
_SECONDS_TO_START = {"plain": 0.1, "scratch": 1.0, "hf": 5.0}
_TOKENS_PER_QUESTION, _TOKENS_OF_A_FILE = 300, 100
_SIZE_IN_NAME = re.compile(r"(?i)(?<![\w.])(\d+(?:\.\d+)?)([mb])(?![a-z0-9])")
_SIZE_OF_STAND_IN = 1e5
_HEADROOM = 1.2


def parameters(model: ModelKind) -> float | None:
    """Returns the model's size as its settings or its name give it, without asking a hub."""
    if isinstance(model, PlainModelKind) or model.endpoint_name():
        return 0
    if isinstance(model, Scratch):
        return model.rough_size()
    if (checkpoint := model.checkpoint()) and (size := _SIZE_IN_NAME.search(checkpoint.name)):
        return float(size[1]) * (1e6 if size[2] in "mM" else 1e9)
    return _SIZE_OF_STAND_IN if dict(model).get("name") == STAND_IN else None


def declared_seconds(
    run: RunSpec, root: ModelKind, size: float | None, speed: float = CPU
) -> float | None:
    """Returns the seconds that the settings imply, or None if the size or the work is unknown."""
    kinds = (run.world, root, run.method, *run.diagnostics)
    if size is None or any(is_plugin(kind.kind) for kind in kinds):
        return None
    return seconds(run, root, size, speed)


def seconds(run: RunSpec, root: ModelKind, size: float | None, speed: float = CPU) -> float:
    """Returns nominal seconds. A token takes 2 operations per parameter, and 6 in training."""
    world, method, tokens = run.world, run.method, _TOKENS_PER_QUESTION
    asks_in_words = Ability.TEXT in root.offered() and Ability.QUESTIONS in world.offers
    if isinstance(world, SequenceWorld) and not asks_in_words:
        tokens = _TOKENS_OF_A_FILE if world.names_file() else world.training_length()
    # A model of unknown size is timed only through like runs, in proportion to its items.
    one_pass = 2 * (1e9 if size is None else size) * tokens / speed

    def training(steps: int, batch_size: int) -> float:
        return steps * (_SECONDS_PER_STEP + 3 * one_pass * batch_size)

    per_item = _SECONDS_PER_REQUEST if root.endpoint_name() else _SECONDS_PER_ITEM + one_pass
    testing = 0.0
    for diagnostic in run.diagnostics:
        fine_tunes, passes = _work_of(diagnostic, world)
        settings = dict(diagnostic)
        batch_size = min(settings.get("batch_size", 1), settings.get("examples", 4096))
        testing += passes * per_item + fine_tunes * training(settings.get("steps", 0), batch_size)
    repeats = 1 + len(method.evaluation_steps()) + bool(run.select)
    steps = sum(method.training_stages().values())
    start = _SECONDS_TO_START.get(root.loader, 0)
    return float(start + training(steps, getattr(method, "batch_size", 1)) + repeats * testing)


def _work_of(diagnostic: Diagnostic, world: World) -> tuple[int, int]:
    """Returns about how many fine-tunes a diagnostic makes, and how many sequences it reads."""
    settings = dict(diagnostic)
    items = (diagnostic.sample_size() or 1000) * len(diagnostic.tested_splits(world))
    match diagnostic.kind:
        case "inductive_bias":
            return settings["tasks"], settings["tasks"] * items
        case "transfer":
            tasks = len(settings["tasks"] or getattr(world, "transfer_tasks", ()))
            return tasks, 5 * tasks * items
        case "force_law":
            return 2, items + settings["samples"]
        case "probe" | "belief" | "intervention":
            return 0, (items + settings["samples"]) * diagnostic.model_copies()
        case "myhill_nerode":
            suffixes = settings["compression_suffixes"] + settings["distinction_suffixes"]
            return 0, 2 * items * suffixes
        case "detours":
            return 0, 2 * items * len({settings["p"], *settings["curve"]})
        case "sampling":
            return 0, items * settings["samples"]
    return 0, items


def weights_gb(
    specs: Sequence[RunSpec], checkpoint_parameters: int, *, only_loads: bool = False
) -> tuple[float, float]:
    """Returns the least gigabytes that the last run of a chain needs on a CPU and on a GPU.

    It counts the weights, their copies and the optimiser's state, but no activations.
    """
    model, last = specs[0].model, specs[-1]
    trains = last.method.trains and not only_loads
    copies = 1 if only_loads else max((d.model_copies() for d in last.diagnostics), default=1)
    sizes = model.least_memory(checkpoint_parameters, trains=trains)
    copy_sizes = model.least_memory(checkpoint_parameters, trains=False)
    if checkpoint_parameters and any(spec.method.trains_all_weights() for spec in specs):
        copies += 1  # the pretrained weights stay loaded beside the trained ones
    if trains and last.method.trains_all_weights():
        more = model.memory_to_train_all(checkpoint_parameters)
        sizes = sizes[0] + more, sizes[1] + more
    on_cpu, on_gpu = (
        max(size, copies * copy_size) for size, copy_size in zip(sizes, copy_sizes, strict=True)
    )
    return _HEADROOM * on_cpu / 1e9, _HEADROOM * on_gpu / 1e9
