import pytest
from pydantic import ValidationError

from evaluation.kinds import Diagnostic, Method, ModelKind
from evaluation.lineage import Lineage
from evaluation.memory_workspace import MemoryWorkspace
from evaluation.models.scratch import Scratch
from evaluation.registry import KINDS
from evaluation.specs import RunSpec, StudySpec
from evaluation.studies import bundled
from simulators.kinds import UserError
from simulators.orbits.world import Orbits
from simulators.point_mass.world import PointMass
from simulators.taxi.world import Taxi
from simulators.worlds import World
from store.runs import launching
from store.settings import EndpointSettings, Settings
from tests.fixtures.labs import SIMPLE, spec
from workers.conformance import question_worlds
from workers.conformance.kinds import findings
from workers.endpoint_tokens import TopTokensModel
from workers.models.scratch.position_model import PositionNetwork

BASES = {"worlds": World, "models": ModelKind, "methods": Method, "diagnostics": Diagnostic}
TINY = {"kind": "hf", "name": "llama"}
REQUIRED = {"hf": {"name": "llama"}, "run": {"id": "x"}, "outputs": {"file": "answers"}}
REQUIRED |= {"endpoint": {"name": "x"}}


@pytest.mark.parametrize(
    ("group", "key"), [(group, key) for group in KINDS for key in KINDS[group]]
)
def test_every_kind_passes_the_checks_of_a_plugin(group, key, request, tmp_path, monkeypatch):
    monkeypatch.setattr(question_worlds, "_TRAIN_QUESTIONS", 200)
    monkeypatch.setattr(question_worlds, "_ID_QUESTIONS", 50)
    monkeypatch.setattr(question_worlds, "_SHIFTED_QUESTIONS", 6)
    monkeypatch.setattr(question_worlds, "_GRADED", 6)
    kind = KINDS[group][key].model_validate(REQUIRED.get(key, {}))
    assert isinstance(kind, BASES[group]) and type(kind).__doc__
    assert all(
        field.description for name, field in type(kind).model_fields.items() if name != "kind"
    )
    examples, workspace = [], MemoryWorkspace(tmp_path)
    if key in ("hf", "run"):
        examples.append(request.getfixturevalue("open_model")())
    if key == "run":
        examples.append(PositionNetwork.open(Scratch(), Orbits(), 0, "cpu", print))
    if key == "endpoint":
        server = EndpointSettings(url="http://127.0.0.1", model="x")
        examples.append(TopTokensModel(kind, server, workspace))
    if key == "baseline":  # its default is no baseline of a token world
        examples.append(kind.model_copy(update={"name": "uniform"}).build(Taxi(), 0, workspace))
    if key == "outputs":
        for world, text in ((PointMass(), "id,output\na,b"), (Taxi(), "1 2 E end")):
            (tmp_path / "answers").write_text(text)
            examples.append(kind.build(world, 0, workspace))
    assert findings(kind, Settings(home=tmp_path, device="cpu"), examples) == []


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (spec("oracle", "lora"), "method: LoRA needs a model that can be fine-tuned"),
        (spec("law_module", world="weights"), "model: Law module needs a world of bodies"),
        (spec({"kind": "baseline", "name": "chance"}), "model.name: this world's baselines"),
        (spec(TINY, "probe_guided"), "method: Probe-guided needs an earlier LoRA run"),
        (spec(TINY, "few_shot", diagnostics="probe"), "which Few-shot does not change"),
        (spec(splits="ood_col", world=SIMPLE | {"position": 1e6}), "splits: found no scene"),
        (
            spec(TINY, world="orbits", diagnostics="probe"),
            "Probe needs a world with quantities or states",
        ),
        (spec(TINY, diagnostics="inductive_bias"), "needs a model that can learn new tasks"),
        (
            spec("scratch", world="weights"),
            "model: Network from scratch needs a world that is an automaton",
        ),
        (
            spec("scratch", world={"kind": "lattice", "length": 200}, diagnostics="length"),
            "model.context: this run needs 800 positions",
        ),
        (spec(world="lattice"), "Accuracy needs a world that poses questions"),
        (spec("scratch", "lora", world="lattice"), "LoRA needs a model that can be fine-tuned"),
        (spec({"kind": "outputs", "file": "x"}, world="taxi", diagnostics="detours"), "Detours"),
        (
            spec({"kind": "endpoint", "name": "x"}, world="othello", diagnostics="myhill_nerode"),
            "needs a model that predicts a world's tokens, or can be asked",
        ),
        (spec(splits="ood_big"), "diagnostics.0.splits: no split 'ood_big'"),
        (spec(diagnostics="probe"), "diagnostics.0: Probe needs a model whose activations"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(values, reason):
    with pytest.raises(UserError, match=reason):
        Lineage([RunSpec.model_validate(values)]).check()


@pytest.mark.parametrize("name", ["/etc", "../x", "a/../b", "a/b/c", "file:///x", "~/m", ".hidden"])
def test_a_model_name_is_never_a_path(name):
    with pytest.raises(ValidationError, match="not a path"):
        RunSpec.model_validate(spec({"kind": "hf", "name": name}))


def test_a_lora_that_is_evaluated_again_stays_a_lora():
    first = RunSpec.model_validate(spec({"kind": "hf", "name": "a/b"}, "LoRA"))
    again, guided = (
        RunSpec.model_validate(spec({"kind": "run", "id": "x"}, m))
        for m in ("Zero-shot", "probe_guided")
    )
    assert Lineage([first, again]).column() == "LoRA"
    assert Lineage([first, again, guided]).column() == "LoRA → Probe-guided"
    assert (
        Lineage([first]).configuration_key()
        == Lineage([first.model_copy(update={"seed": 3})]).configuration_key()
    )


def test_training_in_another_world_is_named_and_must_suit_this_one():
    def chain(method, world):
        specs = spec(TINY, method), spec({"kind": "run", "id": "x"}, world=world)
        return Lineage(list(map(RunSpec.model_validate, specs)))

    assert chain("lora", "point_mass").column() == "LoRA (on Point masses · simple · objects 1)"
    with pytest.raises(UserError, match="model: Stepwise needs a world of bodies"):
        chain("stepwise", "weights").check()


def test_a_grid_names_each_diagnostic_once():
    grid = {"world": "point_mass", "models": ["oracle"], "diagnostics": ["accuracy"] * 2}
    with pytest.raises(ValidationError, match="name each kind once"):
        StudySpec(name="twice", grid=grid)


def test_an_oversized_grid_is_refused():
    grid = {"world": "point_mass", "models": ["oracle"] * 3, "seeds": list(range(1000))}
    with pytest.raises(ValidationError, match="2,000 runs"):
        StudySpec(name="big", grid=grid)


# tests/app/test_paper_studies.py supplies what the others need.
@pytest.mark.parametrize("name", [name for name in bundled() if not name.endswith("-paper")])
def test_bundled_studies_can_be_launched(name, sqlite_database):
    assert len(launching.launch(sqlite_database, bundled()[name])) == len(
        bundled()[name].all_runs()
    )
