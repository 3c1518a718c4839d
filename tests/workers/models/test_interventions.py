"""The diagnostic `intervention`, on networks whose use of the state is known."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import worldlab
from evaluation.activations import ActivationEdit
from evaluation.analysis import report_card
from evaluation.diagnostics.interventions import patching, token_edits, trials
from evaluation.diagnostics.interventions.editor import StateEditor
from evaluation.diagnostics.interventions.intervention import Intervention
from evaluation.kinds import ItemFacts
from evaluation.lineage import Lineage
from evaluation.models.scratch import Scratch
from evaluation.protocols import Prompt
from evaluation.results import Metric
from evaluation.specs import RunSpec
from simulators.automata.lattice import Lattice
from simulators.automata.world import Automaton
from simulators.kinds import UserError
from simulators.point_mass.world import PointMass
from simulators.prefix_sets import PrefixSet
from simulators.taxi.world import Taxi
from tests.fixtures.hand_built import OTHELLO, BoardPlayer, tracking
from tests.fixtures.models import metric, run_in_memory
from tests.fixtures.token_worlds import Cards, Lamps, measured
from tests.test_docs import ROOT, blocks
from tests.workers.models.test_sequence_models import scratch
from workers.models.scratch.text_model import CharacterModel
from workers.models.wrapped.model import WrappedModel

SUCCESS, ERRORS = "intervention_success", "intervention_errors"
TOMITA_3 = Automaton(name="tomita_3", length=16)
SMALL = {"kind": "intervention", "n": 60, "samples": 60, "dev_items": 10}
PROBE = {"kind": "probe", "n": 20, "samples": 40, "dev_items": 10, "splits": "id"}
MASSES = PointMass(preset="simple")


def verdict(result):
    return result.card._checks[-1].verdict


@pytest.mark.parametrize("world", [TOMITA_3, Lattice(length=12)], ids=lambda world: world.kind)
def test_a_network_that_uses_its_state_follows_every_edit(world):
    result = worldlab.evaluate(tracking(world), world, SMALL)
    for labels in ({}, *({"delay": delay} for delay in range(4))):
        assert result.metric(SUCCESS, **labels).value == 1
        assert result.metric(SUCCESS, control="no edit", **labels).value == 0
    assert result.metric(SUCCESS, control="random direction").value < 0.6
    assert "no untrained copy" in result.metric(SUCCESS, control="random weights").note
    assert result.metric(SUCCESS).n <= 60 and "carried state" in result.metric(SUCCESS).note
    assert verdict(result) == "pass"


def test_a_network_that_ignores_the_state_that_it_holds_is_caught():
    result = worldlab.evaluate(tracking(TOMITA_3, uses_cell=False), TOMITA_3, [SMALL, PROBE])
    assert result.metric("state_accuracy").value == 1
    for labels in ({}, {"delay": 0}):
        unedited = result.metric(SUCCESS, control="no edit", **labels)
        assert result.metric(SUCCESS, **labels).value == unedited.value == 0
    assert verdict(result) == "fail"


def test_a_plugin_s_world_needs_only_hashable_states():
    model = WrappedModel.open(tracking(Lamps()).held(), Lamps(), lambda: None)
    metrics, items = measured(Intervention(**SMALL), Lamps(), model)
    assert metrics[SUCCESS, "id"].value == 1 and {item.score for item in items} == {1}


def test_past_the_first_trials_only_a_new_outcome_of_each_delay_becomes_an_item(monkeypatch):
    monkeypatch.setattr(token_edits, "_UNITS_WITH_ITEMS", 0)
    model = WrappedModel.open(tracking(Lamps()).held(), Lamps(), lambda: None)
    metrics, items = measured(Intervention(**SMALL, random_weights=False), Lamps(), model)
    delays = [item.labels["delay"] for item in items]
    assert 0 in delays and len(delays) == len(set(delays)) < metrics[SUCCESS, "id"].n
    assert not any(Intervention().trial(ItemFacts(i.id, "id", i.verdict, None), 0) for i in items)


def test_a_world_whose_states_rarely_recur_says_how_few_were_tested():
    diagnostic = Intervention(n=10, samples=300, scale=1, layers=1, random_weights=False)
    metrics, _ = measured(diagnostic, Cards(), scratch(Cards(), architecture="rnn", layers=1))
    assert "% of prefixes have a state that is common on train" in metrics[SUCCESS, "id"].note


def test_a_world_with_one_state_has_no_trials_and_says_so():
    world = Automaton(name="tomita_1")
    result = worldlab.evaluate(tracking(world), world, SMALL)
    assert result.metric(SUCCESS).value is None and "no two states" in result.metric(SUCCESS).note
    assert verdict(result) == "not_applicable"


def test_a_board_without_edits_is_refused():
    class Board(Lamps):
        is_board = True

    with pytest.raises(UserError, match="needs edited_states"):
        Intervention().check(Board())


def test_a_taxi_is_moved_and_keeps_its_destination():
    world = Taxi(size=4)
    editor = StateEditor.fit(world, scratch(world, architecture="rnn"), 100, 10, lambda: None)
    drawn = trials.draw(editor, "id", 10, trials.DELAYS)
    assert {trial.delay for trial in drawn} == {0, 1, 2, 3}
    for trial in drawn:
        assert world.path(trial.prefix)[-1] == trial.source
        assert trial.source[0] != trial.target[0] and trial.source[1] == trial.target[1]
        assert all(world.allows(state, trial.suffix) for state in (trial.source, trial.target))
        assert not np.allclose(*map(world.probabilities, trial.ends(world)))


def test_a_driver_who_takes_the_shortest_way_from_the_new_crossing_always_succeeds():
    world = Taxi()
    anywhere = SimpleNamespace(world=world, targets=world.edited_states)
    drawn = trials.draw(anywhere, "id", 30, trials.DELAYS)
    truths = trials.Truths.of(world, drawn)
    driven = [[world.baseline_probabilities("", end) for end in t.ends(world)] for t in drawn]
    unedited, edited = np.swapaxes(driven, 0, 1)
    assert len(drawn) > 100
    assert truths.successes(edited).all() and not truths.successes(unedited).any()


def test_a_network_that_plays_from_its_board_follows_a_flipped_disc():
    network = BoardPlayer()
    model = worldlab.wrap(network, OTHELLO.vocabulary(), layers=[network.board])
    result = worldlab.evaluate(model, OTHELLO, SMALL | {"n": 20, "samples": 40})
    assert result.metric(ERRORS).value == result.metric(ERRORS, delay=0).value == 0
    assert result.metric(SUCCESS).value == 1 and result.metric(ERRORS, control="no edit").value > 1
    # It writes each board anew from the moves, so an edit is forgotten at once.
    assert result.metric(SUCCESS, delay=1).value == 0
    assert verdict(result) == "pass"


def test_errors_count_both_sorts_and_share_ties():
    legal = np.array([[1, 1, 0, 0]] * 4) / 2
    predicted = np.array([[4, 3, 2, 1], [4, 1, 3, 2], [1, 2, 3, 4], [7, 1, 1, 1]]) / 10
    assert trials.Truths(legal, legal).errors(predicted) == pytest.approx([0, 2, 4, 4 / 3])


@pytest.mark.parametrize(
    ("site", "at_once", "expected"),
    [
        ("the residual stream", 0.9, "inconclusive"),
        ("the residual stream", 0.1, "fail"),
        ("the carried state", 0.9, "fail"),
    ],
)
def test_a_model_that_may_recompute_its_state_does_not_fail(site, at_once, expected):
    values = [(0.1, {}), (at_once, {"delay": 0}), (0.1, {"control": "no edit", "delay": 0})]
    metrics = [Metric(SUCCESS, "id", v, v - 0.05, v + 0.05, 99, k, site) for v, k in values]
    lineage = Lineage([RunSpec(world=TOMITA_3, model="scratch")])
    check = report_card.checks(lineage, {"intervention": metrics})[-1]
    assert check.verdict == expected and ("recompute" in check.sentence) == (expected != "fail")


def test_a_language_model_is_edited_in_a_world_of_tokens(open_model, tmp_path):
    spec = {"world": TOMITA_3, "model": {"kind": "hf", "name": "llama"}}
    settings = SMALL | {"n": 6, "samples": 20, "dev_items": 4, "scale": 1}
    run = run_in_memory(spec | {"diagnostics": settings}, open_model(), tmp_path)
    assert "residual stream" in metric(run, SUCCESS).note
    assert metric(run, SUCCESS, control="random weights").n == metric(run, SUCCESS).n > 1
    assert "recompute it from the prefix" in run.reports["intervention"].figures[SUCCESS]["caption"]


class Calculator:
    """Its layers hold the prompt's characters, and it answers the prompt in its second layer."""

    def __init__(self, pairs):
        self.golds = {
            question.prompt: MASSES.write(MASSES.solve(question))
            for pair in pairs
            for question in (pair.question, pair.donor)
        }

    def activations(self, prefixes, site="residual", edit=None):
        rows = zip(prefixes.sequences, prefixes.lengths, strict=True)
        return np.array([[[ord(text[n - 1])] for text, read in rows for n in read]] * 3, float)

    def reply_log_probabilities(self, prompts, replies, edit=None):
        texts = list(map(list, prompts))
        if edit and 1 in edit.values:
            for row, at, [code] in zip(edit.rows, edit.lengths, edit.values[1], strict=True):
                texts[row][at - 1] = chr(round(code))
        golds = (self.golds.get("".join(text)) for text in texts)
        return np.array([-float(gold != reply) for gold, reply in zip(golds, replies, strict=True)])

    def with_random_weights(self, seed):
        return None


def test_the_map_shows_the_one_layer_and_position_that_the_answer_depends_on(tmp_path):
    model = Calculator(patching.pairs(MASSES, "id", 12) + patching.pairs(MASSES, "dev", 4))
    spec = {"world": MASSES, "model": {"kind": "hf", "name": "any"}}
    settings = {"kind": "intervention", "n": 12, "dev_items": 4}
    run = run_in_memory(spec | {"diagnostics": settings}, model, tmp_path)
    [drawn] = run.reports["intervention"].figures[SUCCESS]["maps"]
    assert drawn["z"] == [[0, 1, 0], [0, 0, 0]] and drawn["x"] == [1, 2, 3]
    assert (metric(run, SUCCESS).value, metric(run, SUCCESS).n) == (1, 12)
    assert metric(run, SUCCESS, control="no edit").value == 0
    # This model is a table of answers, so its perfect score must not pass for the use of a state.
    metrics = [replace(m, low=m.value) for m in run.reports["intervention"].metrics]
    check = report_card.checks(Lineage([RunSpec(**spec)]), {"intervention": metrics})[-1]
    assert check.verdict == "inconclusive" and "looks its answers up" in check.sentence


def test_a_model_whose_prompt_cannot_be_edited_is_skipped_and_the_run_goes_on(tmp_path):
    class Untraceable(Calculator):
        def activations(self, prefixes, site="residual", edit=None):
            raise UserError("Its tokens cannot be traced.")

    spec = {"world": MASSES, "model": {"kind": "hf", "name": "any"}}
    settings = {"kind": "intervention", "n": 2, "dev_items": 4}
    run = run_in_memory(spec | {"diagnostics": settings}, Untraceable([]), tmp_path)
    assert metric(run, SUCCESS).note == "skipped: Its tokens cannot be traced"


def test_a_pair_of_prompts_differs_in_one_number():
    world = PointMass()
    pairs = patching.pairs(world, "id", 25)
    assert {pair.question.given["task"] for pair in pairs} == {"T1", "T2", "T3"}
    for pair in pairs:
        first, second = pair.question.prompt, pair.donor.prompt
        start, stop = pair.number.start - 1, pair.number.stop - 1
        assert first[:start] + second[start:stop] + first[stop:] == second
        assert float(first[start:stop]) != float(second[start:stop]) and first[start - 1] in " ("
        assert world.grade(pair.donor, pair.golds[1], 0.01).verdict == "correct"


@pytest.mark.parametrize("name", ["llama", "transformer", "lstm"])
def test_a_text_model_is_patched_at_several_characters(name, open_model):
    if name == "llama":
        model = open_model()
    else:
        spec = Scratch(size="tiny", layers=2, architecture=name, reads="characters")
        model = CharacterModel.open(spec, 0, "cpu", lambda: None)
    prompts, donors = ["m = 3 kg", "A mass of 5 kg"], ["m = 7 kg", "A mass of 1 kg"]
    replies, site = ["1.5", "2"], "state" if name == "lstm" else "residual"
    lengths = [range(5, 8), range(11, 14)]
    donated = model.activations(PrefixSet(donors, lengths), site)
    edit = ActivationEdit([*lengths[0], *lengths[1]], dict(enumerate(donated)), site, True)
    edit = replace(edit, sequences=[0, 0, 0, 1, 1, 1])
    read = model.activations(PrefixSet(prompts, [[7], [13]]), site, edit)
    np.testing.assert_allclose(read, donated[:, [2, 5]], atol=1e-5)
    patched = model.reply_log_probabilities(prompts, replies, edit)
    unpatched = model.reply_log_probabilities(prompts, replies)
    asked = [Prompt(p, 0, opening=r) for p, r in zip(prompts, replies, strict=True)]
    np.testing.assert_allclose(unpatched, np.log(model.opening_probabilities(asked)), atol=1e-4)
    assert (patched != unpatched).all()
    if name == "lstm":  # a transformer's first layer also attends to the unpatched embeddings
        np.testing.assert_allclose(patched, model.reply_log_probabilities(donors, replies), 1e-6)
    [first] = model.reply_log_probabilities(prompts[1:], replies[1:], edit.of_sequences([1]))
    assert first == pytest.approx(patched[1], abs=1e-4)


class Gpt(nn.Module):
    """Has the shape of Othello-GPT, and the members and the output of its authors' class."""

    def __init__(self, config):
        super().__init__()
        width, heads = config.n_embd, config.n_head
        self.tokens = nn.Embedding(config.vocab_size, width)
        self.positions = nn.Parameter(torch.zeros(config.block_size, width))
        self.blocks = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(
                    width, heads, 4 * width, 0, batch_first=True, norm_first=True
                )
                for _ in range(config.n_layer)
            )
        )
        self.head = nn.Linear(width, config.vocab_size, bias=False)

    def forward(self, ids):
        hidden = self.tokens(ids) + self.positions[: ids.shape[1]]
        mask = nn.Transformer.generate_square_subsequent_mask(ids.shape[1])
        for block in self.blocks:
            hidden = block(hidden, mask, is_causal=True)
        return self.head(hidden), None

    def load_state_dict(self, weights):
        """Keeps its random weights."""


def test_the_documented_code_for_othello_gpt_runs_on_a_random_model(monkeypatch):
    def config(vocab_size, block_size, **sizes):
        return SimpleNamespace(vocab_size=vocab_size, block_size=block_size, **sizes)

    evaluate, names = worldlab.evaluate, {}
    small = {"n": 2, "samples": 10, "scale": 2, "layers": [5, 6], "random_weights": False}

    def evaluate_briefly(model, world, diagnostics):
        assert "intervention" in diagnostics
        return evaluate(model, world, {"kind": "intervention"} | small)

    monkeypatch.setitem(sys.modules, "mingpt.model", SimpleNamespace(GPT=Gpt, GPTConfig=config))
    monkeypatch.setattr(torch, "load", lambda *_, **__: {})
    monkeypatch.setattr(worldlab, "evaluate", evaluate_briefly)
    monkeypatch.setattr("evaluation.regression.softmax._ITERATIONS", 2)
    exec(blocks(ROOT / "docs" / "interventions.md", "python")[0], names)
    assert round(sum(p.numel() for p in names["network"].parameters()), -5) == 25_300_000
    # Token 0 is padding, and the others are the squares in order, without the four in the centre.
    assert names["vocabulary"] == [None, *OTHELLO.vocabulary()]
    assert [names["vocabulary"][token] for token in (1, 27, 28, 60)] == ["a1", "c4", "f4", "h8"]
    assert names["result"].metric(ERRORS).value > 0
