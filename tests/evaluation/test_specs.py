import pytest
from pydantic import ValidationError

from evaluation.activations import HasActivations
from evaluation.kinds import Diagnostic, Method, ModelKind
from evaluation.lever.classical import Unfitted
from evaluation.memory_workspace import MemoryWorkspace
from evaluation.methods.lora import AdapterTraining
from evaluation.models.scratch import Scratch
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
from evaluation.registry import KINDS
from evaluation.specs import Lineage, RunSpec, StudySpec
from evaluation.studies import bundled
from simulators import extras
from simulators.automata.finite import FiniteWorld
from simulators.kinds import Ability, UserError
from simulators.lever.world import Lever
from simulators.orbits.world import Orbits
from simulators.prefix_sets import HasTransferTasks
from simulators.probe_targets import HasQuestionLabels
from simulators.taxi.routes import RouteFile
from simulators.taxi.world import Taxi
from simulators.token_worlds import TokenWorld
from simulators.trajectories import TrajectoryWorld
from simulators.worlds import QuestionWorld, World
from store.runs import launching
from store.settings import EndpointSettings
from tests.fixtures.labs import SIMPLE, spec
from workers.endpoint import EndpointModel
from workers.models.scratch.position_model import PositionNetwork
from workers.models.scratch.token_model import ScratchModel

BASES = {"worlds": World, "models": ModelKind, "methods": Method, "diagnostics": Diagnostic}
PROTOCOLS = {
    Ability.QUESTIONS: QuestionWorld,
    Ability.AUTOMATON: TokenWorld,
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
    Ability.PRETRAINING: Trainable,
    Ability.HIDDEN_STATES: HasActivations,
    Ability.PROBE_TARGETS: HasQuestionLabels,
    Ability.NUMERIC: extras.NumericAnswers,
    Ability.WORKING: extras.ShowsWorking,
    Ability.SIMULATOR: extras.OffersSimulator,
    Ability.MOTION: extras.HasMotion,
    Ability.ANSWERS: Answerer | TextModel,
    Ability.TEXT: TextModel,
    Ability.TRAINING: TrainableModel,
    Ability.ADAPTER: AdapterTraining,
    Ability.INTERNALS: OpenModel,
}
TINY = {"kind": "hf", "name": "llama"}
REQUIRED = {"hf": {"name": "llama"}, "run": {"id": "x"}, "outputs": {"file": "answers"}}
REQUIRED |= {"endpoint": {"name": "x"}}


@pytest.mark.parametrize(
    ("group", "key"), [(group, key) for group in KINDS for key in KINDS[group]]
)
def test_every_kind_keeps_its_protocol(group, key, request, tmp_path):
    kind = KINDS[group][key].model_validate(REQUIRED.get(key, {}))
    assert isinstance(kind, BASES[group]) and kind.title and type(kind).__doc__
    assert all(
        field.description for name, field in type(kind).model_fields.items() if name != "kind"
    )
    assert (
        kind
        == kind.model_validate(kind.model_dump(mode="json"))
        == kind.model_validate(kind.brief())
    )
    made = [kind]
    if key in ("hf", "run"):
        made = [request.getfixturevalue("open_model")()]
    elif key == "endpoint":
        server = EndpointSettings(url="http://127.0.0.1", model="x")
        made = [EndpointModel(kind, server, MemoryWorkspace(tmp_path))]
    elif key == "scratch":
        made = [ScratchModel.open(kind, Taxi(), 0, "cpu", lambda: None)]
    elif group == "models":
        (tmp_path / "answers").write_text("id,output\na,b")
        made = [kind.build(KINDS["worlds"]["point_mass"](), 0, MemoryWorkspace(tmp_path))]
        if Ability.NEXT_TOKEN in kind.offers:
            lattice = KINDS["worlds"]["lattice"]()
            on_tokens = kind.model_copy(update={"name": "uniform"}) if key == "baseline" else kind
            made.append(on_tokens.build(lattice, 0, MemoryWorkspace(tmp_path)))
        if Ability.ROUTES in kind.offers:
            (tmp_path / "answers").write_text("1 2 E end")
            made.append(kind.build(Taxi(), 0, MemoryWorkspace(tmp_path)))
    for ability in kind.offers:
        if ability == Ability.COORDINATES and key not in ("oracle", "baseline"):
            assert isinstance(
                PositionNetwork.open(Scratch(), Orbits(), 0, "cpu", print), PositionModel
            )
        elif ability == Ability.COORDINATES:
            assert isinstance(kind.build(Orbits(), 0, None), PositionModel)
        else:
            assert any(isinstance(each, PROTOCOLS[ability]) for each in made)
    if isinstance(kind, TokenWorld):
        words = kind.sequences("train", 300)
        assert words[:3] == kind.sequences("train", 3) != kind.sequences("id", 3)
        assert all(kind.allows(kind.start(), word) for word in words + kind.long_sequences(9))
        for state in kind.path(words[0])[:-1]:
            assert list(kind.probabilities(state).nonzero()[0]) == list(kind.legal(state))
            assert kind.probabilities(state).sum() == pytest.approx(1)
    for split in kind.test_splits() if isinstance(kind, QuestionWorld) else ():
        questions = kind.questions(split, 6)
        assert questions[:3] == kind.questions(split, 3) and len({q.id for q in questions}) == 6
        for question in questions:
            assert kind.grade(question, kind.write(kind.solve(question)), 0.01).verdict == "correct"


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


@pytest.mark.parametrize("name", bundled())
def test_bundled_studies_can_be_launched(name, sqlite_database):
    assert len(launching.launch(sqlite_database, bundled()[name])) == len(
        bundled()[name].all_runs()
    )
