"""Prepares a spec for this lab before it is planned. Nothing here uses the database.

It checks a study's views, supplies the operator's files, names or leaves out the runs for which the
lab lacks something, and shrinks a smoke run.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from evaluation.analysis import declared_views
from evaluation.kinds import ModelKind
from evaluation.specs import RunSpec, StudyRun, StudySpec
from evaluation.studies import smoke
from simulators.deadlines import time_limit
from simulators.kinds import Kind, UserError
from simulators.worlds import World
from store import uploads
from store.runs import planning
from store.runs.planning import Parent, Plan
from store.settings import Settings

SKIP_ADVICE = (
    "To go on without those runs, add --skip-missing on the command line, or skip_missing=true in "
    "the API or in Python."
)


@dataclass(frozen=True)
class Options:
    smoke: bool = False
    """Whether to launch the smoke run of the spec."""
    skip_missing: bool = False
    """Whether to leave out a study's runs for which the lab lacks something."""


class Prepared(NamedTuple):
    spec: RunSpec | StudySpec
    missing: Mapping[str, int]
    """Says what the lab lacks, each time with the number of runs that need it."""
    left_out: Sequence[StudyRun]


def describe(missing: Mapping[str, int]) -> list[str]:
    return [
        f"{count:,} run{'s need' if count != 1 else ' needs'} {what}."
        for what, count in missing.items()
    ]


def lacking(settings: Settings, study: StudySpec) -> list[str]:
    """Says what the study needs and the lab lacks. It is quick, as it expands no grid."""
    models = (model for _, model in _worlds_and_models(study))
    of_models = (_lacking_for(model, settings, study, is_smoke=False) for model in models)
    files = [what for name in study.needs.files if (what := _lacking_file(name, settings, study))]
    return list(dict.fromkeys([*files, *filter(None, of_models)]))


def lacks_all(settings: Settings, study: StudySpec) -> bool:
    """Returns whether leaving out the runs for which the lab lacks something would leave none."""
    labels = {run.label for run in study.runs if run.label}
    return all(
        model.parent_id() in labels or _lacking_for_run(world, model, settings, study, False)
        for world, model in _worlds_and_models(study)
    )


def _worlds_and_models(study: StudySpec) -> Iterator[tuple[World, ModelKind]]:
    yield from ((run.world, run.model) for run in study.runs)
    for sweep in (grid.swept() for grid in study.all_grids()):
        for world, model in product(sweep.variants("world"), sweep.variants("model")):
            yield world.kind, model.kind


def _lacking_for_run(
    world: World, model: ModelKind, settings: Settings, study: StudySpec, is_smoke: bool
) -> list[str]:
    files = (name for kind in (world, model) for _, name in _named_files(kind, study))
    reasons = [_lacking_file(name, settings, study) for name in files]
    return list(filter(None, [*reasons, _lacking_for(model, settings, study, is_smoke=is_smoke)]))


def _lacking_file(name: str, settings: Settings, study: StudySpec) -> str | None:
    if (settings.supplied_files / name).is_file():
        return None
    about = f" ({text.rstrip('.')})" if (text := study.needs.files[name]) else ""
    return f"the file {name}{about}, which the operator puts in the folder `files` of WORLDLAB_HOME"


def _lacking_for(
    model: ModelKind, settings: Settings, study: StudySpec, *, is_smoke: bool
) -> str | None:
    if (name := model.endpoint_name()) is not None and name not in settings.endpoints:
        return (
            f"the endpoint {name!r}, which the operator names in WORLDLAB_ENDPOINTS "
            f"(it holds {', '.join(settings.endpoints) or 'none'})"
        )
    checkpoint = model.checkpoint()
    if checkpoint and checkpoint.name in study.needs.converted_models:
        configs = (root / checkpoint.name / "config.json" for root in settings.all_model_folders)
        if not (is_smoke or settings.convert_pickles or any(path.is_file() for path in configs)):
            return (
                "models whose pickled weights are converted, which the operator allows with "
                "WORLDLAB_CONVERT_PICKLES=true"
            )
    return None


def _named_files(kind: Kind, study: StudySpec) -> Iterator[tuple[str, str]]:
    """Yields each parameter that names one of the operator's files, with that name."""
    for parameter, field in type(kind).model_fields.items():
        is_file = field.json_schema_extra == {"upload": True}
        if is_file and (name := getattr(kind, parameter)) in study.needs.files:
            yield parameter, name


def prepare(
    settings: Settings, spec: RunSpec | StudySpec, parents: Mapping[str, Parent], options: Options
) -> Prepared:
    """Returns the spec without the runs for which something is missing, and says what that is.

    The runs that are left out or shrunk are checked as they were written, so that their mistakes
    show now. Raises UserError, naming the field, for any of them and for a wrong view.
    """
    if isinstance(spec, RunSpec):
        if options.smoke:
            with time_limit(planning.SEARCH_SECONDS):
                planning.lineage_of(spec, parents).check()
            spec = smoke.shrunk_run(spec, keeps_network=bool(spec.model.parent_id()))
        return Prepared(spec, {}, [])
    if not (options.smoke or spec.views or spec.needs.files or lacking(settings, spec)):
        return Prepared(spec, {}, [])
    declared_views.check(spec.views, [lineage for _, lineage in planning.checked(spec, parents)])
    study = smoke.shrunk_study(spec) if options.smoke else spec
    upload_ids: dict[str, str] = {}

    def supplied(kind: Kind) -> Any:
        named = dict(_named_files(kind, study))
        for name in set(named.values()) - upload_ids.keys():
            upload_ids[name] = _upload(settings, name)
        return kind.model_copy(update={parameter: upload_ids[n] for parameter, n in named.items()})

    kept, left_out, missing = list[StudyRun](), list[StudyRun](), Counter[str]()
    by_label: dict[str, list[str]] = {}
    for run in study.all_runs():
        reasons = _lacking_for_run(run.world, run.model, settings, study, options.smoke)
        if lacks := list(dict.fromkeys([*reasons, *by_label.get(run.model.parent_id() or "", ())])):
            missing.update(lacks)
            left_out.append(run)
            by_label[run.label or ""] = lacks if run.label else []
        elif any(any(_named_files(kind, study)) for kind in (run.world, run.model)):
            kinds = {"world": supplied(run.world), "model": supplied(run.model)}
            kept.append(run.model_copy(update=kinds))
        else:
            kept.append(run)
    return Prepared(study.with_runs(kept), missing, left_out)


def _upload(settings: Settings, name: str) -> str:
    try:
        with (settings.supplied_files / name).open("rb") as file:
            data = file.read(uploads.MAX_UPLOAD_BYTES + 1)
    except OSError as error:
        raise UserError(f"needs.files: {name} cannot be read. {error.strerror}") from None
    if len(data) > uploads.MAX_UPLOAD_BYTES:
        limit = uploads.MAX_UPLOAD_BYTES >> 20
        raise UserError(f"needs.files: {name} is larger than the limit of {limit} MB")
    return uploads.save(settings, data)


def ready(
    settings: Settings, spec: RunSpec | StudySpec, parents: Mapping[str, Parent], options: Options
) -> tuple[RunSpec | StudySpec, list[str]]:
    """Returns the spec to launch, and notices of the runs that it leaves out.

    Raises UserError if something is missing, unless the options allow going on without it.
    """
    spec, missing, left_out = prepare(settings, spec, parents, options)
    sentences = describe(missing)
    if isinstance(spec, StudySpec) and not spec.size():
        raise UserError(" ".join(["This lab can execute none of the study's runs.", *sentences]))
    if left_out and not options.skip_missing:
        raise UserError(" ".join(["Nothing was launched.", *sentences, SKIP_ADVICE]))
    return spec, [f"Left out: {sentence}" for sentence in sentences]


def plan(
    options: Options, settings: Settings, spec: RunSpec | StudySpec, parents: Mapping[str, Parent]
) -> Plan:
    """Prepares and plans in one call, so that a request needs one job in the process pool."""
    return planning.plan(settings, ready(settings, spec, parents, options)[0], parents)
