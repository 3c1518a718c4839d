"""`belief` and `next_token` in worlds whose state is hidden, on models whose scores are known."""

from dataclasses import dataclass

import numpy as np
import pytest

import worldlab
from evaluation.analysis import report_card
from evaluation.diagnostics.beliefs import fitting
from evaluation.diagnostics.beliefs.belief import Belief
from evaluation.diagnostics.sequences import top_k_scores
from evaluation.diagnostics.sequences.top_k import TokenBounds
from evaluation.kinds import Subject
from evaluation.lineage import Lineage
from evaluation.models import trackers
from evaluation.registry import KINDS
from evaluation.specs import RunSpec
from simulators.hidden_markov.world import HiddenMarkov
from simulators.kinds import UserError
from store.settings import Settings
from tests.fixtures.labs import work
from tests.fixtures.models import run_in_memory
from tests.simulators.test_hidden_markov import sparse_world
from workers.conformance.kinds import findings

MESS3, RRXOR = HiddenMarkov(), HiddenMarkov(name="rrxor")
BELIEF = {"kind": "belief", "n": 100, "samples": 100, "dev_items": 20}
NEXT_TOKEN = "next-token probabilities"


class Coins(worldlab.BeliefWorld):
    """A plugin's world: a coin that shows heads 50% or 90% of the time. The state counts tosses."""

    kind: str = "coins"

    def vocabulary(self):
        return ("heads", "tails")

    def hidden_states(self):
        return ("fair", "bent")

    def start(self):
        return (0, 0)

    def step(self, state, token):
        return (state[0] + (token == 0), state[1] + (token == 1))

    def belief(self, state):
        odds = 1.8 ** state[0] * 0.2 ** state[1]
        return (1 / (1 + odds), odds / (1 + odds))

    def probabilities(self, state):
        return np.array(self.belief(state)) @ [[0.5, 0.5], [0.9, 0.1]]

    def training_length(self):
        return 6


@dataclass
class Planted:
    """A network whose layers hold given functions of the world's state, mixed linearly."""

    world: object
    layers: list
    width: int = 12
    batch_size = 8
    predict = follow = learn = None

    def __post_init__(self):
        oracle = trackers.oracle(self.world)
        self.predict, self.follow, self.learn = oracle.predict, oracle.follow, oracle.learn

    def activations(self, prefixes, site="residual", edit=None):
        states = trackers.oracle(self.world).states_after(prefixes)
        held = [np.array(list(map(layer, states))) for layer in self.layers]
        mixing = np.random.default_rng(0).normal(size=(12, self.width))
        return np.array([values @ mixing[: values.shape[1]] + 3 for values in held])

    def with_random_weights(self, seed):
        return Planted(self.world, [lambda state: [0.0]])


def run(world, model, folder, diagnostic=BELIEF, **spec):
    values = {"world": world.brief(), "model": "scratch", "diagnostics": [diagnostic]}
    [report] = run_in_memory(values | spec, model, folder).reports.values()
    return report


def find(report, name="belief_r2", **labels):
    [metric] = [m for m in report.metrics if (m.name, m.labels) == (name, labels)]
    return metric


def test_a_model_that_holds_the_belief_in_parts_is_perfect_only_with_all_layers(tmp_path):
    report = run(RRXOR, Planted(RRXOR, [lambda b: b[:2], lambda b: b[2:4]]), tmp_path)
    assert find(report).value == pytest.approx(1) and find(report).n == 100
    assert find(report, "belief_mse").value < 1e-10
    assert max(find(report, layer=layer).high for layer in (1, 2)) < 0.8
    assert find(report, control="random weights").value == pytest.approx(0, abs=0.01)
    true, read, *_ = report.figures["beliefs"]["clouds"]
    for expected, drawn in zip(true["groups"], read["groups"], strict=True):
        assert drawn["x"] + drawn["y"] == pytest.approx(expected["x"] + expected["y"], abs=1)


@pytest.mark.parametrize(("world", "published"), [(MESS3, 1), (RRXOR, 0.25)], ids=str)
def test_a_model_that_holds_only_the_next_token_scores_as_that_control(world, published, tmp_path):
    report = run(world, Planted(world, [world.probabilities]), tmp_path, BELIEF | {"n": 500})
    assert find(report).value == pytest.approx(find(report, control=NEXT_TOKEN).value, abs=0.002)
    assert find(report).value == pytest.approx(published, abs=0.03)


def test_the_scores_equal_those_of_plain_least_squares(tmp_path):
    model = Planted(MESS3, [lambda b: np.round(b[:2])])
    report = run(MESS3, model, tmp_path)

    def table(split):
        prefixes = [s[:end] for s in MESS3.sequences(split, 100) for end in range(1, 10)]
        beliefs = np.array([MESS3.path(prefix)[-1] for prefix in prefixes])
        return prefixes, np.c_[beliefs[:, :2].round(), np.ones(900)], beliefs

    (fitted_on, *train), (prefixes, features, true) = table("train"), table("id")
    errors = (features @ np.linalg.lstsq(*train)[0] - true) ** 2
    is_new = np.array([prefix not in fitted_on for prefix in prefixes])
    for rows, labels in ((..., {}), (is_new, {"prefixes": "not in the fit"})):
        expected = 1 - errors[rows].mean() / true[rows].var(axis=0).mean()
        assert find(report, **labels).value == pytest.approx(expected, abs=0.003)
    assert find(report, "belief_mse").value == pytest.approx(errors.mean(), rel=0.03)
    assert find(report, "belief_prefixes_seen").value == pytest.approx(1 - is_new.mean())


def test_a_wide_network_is_reduced_without_losing_the_belief(monkeypatch):
    monkeypatch.setattr(fitting, "MAX_JOINT_FEATURES", 4)
    model = Planted(RRXOR, [lambda b: b[:2], lambda b: b[2:4]])
    maps, test = fitting.fit_maps(RRXOR, model, 50, 10), fitting.belief_set(RRXOR, "id", 10)
    assert len(maps.joint.weights) < 24
    assert maps.predict(model.activations(test.prefixes)) == pytest.approx(test.beliefs, abs=1e-4)


@pytest.mark.parametrize(
    ("world", "layer", "note"),
    [(MESS3, lambda b: [np.nan], "not finite"), (HiddenMarkov(a=1 / 3), list, "the same")],
)
def test_an_undefined_score_says_why(world, layer, note, tmp_path):
    metric = find(run(world, Planted(world, [layer]), tmp_path))
    assert metric.value is None and note in metric.note


@pytest.mark.parametrize("world", [Coins(), sparse_world(0, states=8)], ids=["plugin", "file"])
def test_any_world_of_beliefs_can_be_read_and_drawn(world):
    diagnostic, subject = Belief(**BELIEF), Subject(Planted(world, [world.belief]), None)
    results = diagnostic.measure(world, subject, diagnostic.units(world, subject), 0)
    report = diagnostic.summarise(world, {k: v for r in results for k, v in r.units.items()})
    assert find(report).value == pytest.approx(1, abs=1e-4)
    places = [x for group in report.figures["beliefs"]["clouds"][0]["groups"] for x in group["x"]]
    assert 300 < max(map(abs, places)) <= 400


def test_a_plugin_must_give_a_probability_for_each_hidden_state(tmp_path):
    class Miscounted(Coins):
        def hidden_states(self):
            return ("fair", "bent", "lost")

    assert findings(Coins(), Settings(home=tmp_path)) == []
    assert "must return 3 probabilities" in str(findings(Miscounted(), Settings(home=tmp_path)))


def test_the_excess_is_the_loss_above_the_bayesian_predictor(tmp_path):
    world = HiddenMarkov(length=2)
    uniform = {"kind": "baseline", "name": "uniform"}
    report = run(world, trackers.uniform(world), tmp_path, {"kind": "next_token", "n": 20})
    # The first token is uniform. `same` is the probability that the second repeats it.
    same = 0.85 * (0.9 * 0.85 + 0.1 * 0.075) + 0.15 * (0.05 * 0.85 + 0.95 * 0.075)
    entropy = -same * np.log(same) - (1 - same) * np.log((1 - same) / 2)
    assert report.metrics[0].name == "excess_cross_entropy"
    assert report.metrics[0].value == pytest.approx((np.log(3) - entropy) / 2)
    assert find(report, "excess_cross_entropy", control="oracle").value == 0
    assert RunSpec(world="hmm", model=uniform).diagnostics[0].kind == "next_token"


@pytest.mark.parametrize(("listed", "expected"), [([1, 1, 1], 0), ([1, 1, 0], None)])
def test_the_excess_of_an_endpoint_needs_every_legal_token(listed, expected):
    class Server:
        def token_bounds(self, world, prefixes):
            truths = (world.probabilities(world.path(prefix)[-1]) for prefix in prefixes)
            return [TokenBounds(p * listed, p, float(p @ np.subtract(1, listed))) for p in truths]

    totals, _ = top_k_scores.score(MESS3, Server(), MESS3.sequences("id", 5), 1)
    excess = top_k_scores.metrics(totals, "")[0]
    assert (excess.name, excess.value) == ("excess_cross_entropy", pytest.approx(expected))


def test_only_the_tests_that_need_no_true_state_can_be_launched():
    def refusal(world, diagnostic):
        try:
            Lineage([RunSpec(world=world, model="scratch", diagnostics=[diagnostic])]).check()
        except UserError as error:
            return str(error)

    built_in = [key for key in KINDS["diagnostics"] if "/" not in key]
    refusals = {key: refusal("hmm", key) for key in built_in}
    assert {key for key in built_in if not refusals[key]} == {"next_token", "length", "belief"}
    for key in built_in:
        if refusals[key] and not refusal("automaton", key):
            assert "a prefix fixes only a belief about the hidden state" in refusals[key], key
    assert "needs a world with beliefs" in refusal("automaton", "belief")


def test_the_report_card_reads_the_belief_and_says_why_other_checks_do_not_apply(tmp_path):
    spec = report_card.planned(Lineage([RunSpec(world=RRXOR.brief(), model="scratch")]))
    assert [diagnostic.kind for diagnostic in spec.diagnostics] == [
        "next_token",
        "length",
        "belief",
    ]
    for layer, verdict in ((list, "pass"), (RRXOR.probabilities, "fail")):
        metrics = {"belief": run(RRXOR, Planted(RRXOR, [layer]), tmp_path).metrics}
        checks = {check.name: check for check in report_card.checks(Lineage([spec]), metrics)}
        assert checks["readable"].verdict == verdict
    for name in ("compresses", "distinguishes", "learns_by_state"):
        assert checks[name].verdict == "not_applicable" and "only a belief" in checks[name].sentence


@pytest.mark.parametrize(
    ("model", "verdict"), [(trackers.oracle, "pass"), (trackers.uniform, "fail")]
)
def test_the_card_judges_predictions_by_the_excess_as_all_are_legal(model, verdict, tmp_path):
    diagnostic = {"kind": "next_token", "n": 20}
    metrics = {"next_token": run(MESS3, model(MESS3), tmp_path, diagnostic).metrics}
    lineage = Lineage([RunSpec(world="hmm", model="scratch", diagnostics=[diagnostic])])
    check = report_card.checks(lineage, metrics)[0]
    assert (check.metric.name, check.verdict) == ("excess_cross_entropy", verdict)


def test_an_uploaded_file_is_checked_at_launch_and_then_run(client, sqlite_database):
    def launch(content):
        upload = client.post("/api/v1/uploads", files={"file": content}).json()
        values = {"world": {"kind": "hmm", "file": upload["id"]}, "model": "oracle"}
        diagnostics = [{"kind": kind, "n": 5} for kind in ("next_token", "length")]
        return client.post("/api/v1/runs", json=values | {"diagnostics": diagnostics}).json()

    assert launch(b"0.5 0\n0 0\n0 0.5\n0.9 0")["detail"].startswith(
        "world.file: row 2 (lines 2, 4)"
    )
    run_id = launch(b"0.5 0\n0 0\n0 0.5\n1 0")["id"]
    work(sqlite_database)
    first = client.get(f"/api/v1/runs/{run_id}").json()["metrics"][0]
    assert (first["name"], first["value"]) == ("excess_cross_entropy", 0)
    assert "The belief is (S1" in client.get(f"/runs/{run_id}/items/1").text


def test_networks_of_every_back_end_are_read(open_model, tmp_path):
    from tests.fixtures.own_networks import Lstm

    world, small = {"kind": "hmm", "length": 5}, BELIEF | {"n": 10, "samples": 30, "dev_items": 10}
    pretrain = {"kind": "pretrain", "steps": 2, "samples": 40, "dev_items": 4, "dev_checks": 1}
    module = Lstm()
    wrapped = worldlab.wrap(
        module, ["2", None, "1", None, "0"], layers=module.blocks, untrained=Lstm
    )
    language_model = run(HiddenMarkov(length=5), open_model(), tmp_path, small)
    assert 0.5 < find(language_model).value <= 1 and find(language_model, layer=2).n == 10
    for model, method in ((wrapped, None), ({"kind": "scratch", "size": "tiny"}, pretrain)):
        diagnostics = [small, {"kind": "next_token", "n": 10}]
        result = worldlab.evaluate(model, world, diagnostics, method=method)
        scores = result.metrics.set_index("name").value
        assert (
            scores["belief_r2"].iloc[0] > 0.5 and 0.1 < scores["excess_cross_entropy"].iloc[0] < 1
        )
        assert len(result.figures["belief"].data) >= 9
