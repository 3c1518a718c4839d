import numpy as np
import pytest
import torch

from evaluation.kinds import Subject
from evaluation.memory_workspace import MemoryWorkspace
from evaluation.methods.lora import Lora
from evaluation.methods.pretrain import Pretrain
from evaluation.models.scratch import Scratch
from evaluation.protocols import Interrupted
from simulators.automata.world import Automaton
from simulators.kinds import UserError
from simulators.prefix_sets import PrefixSet
from tests.fixtures.models import metric, run_in_memory
from workers.models.scratch.token_model import ScratchModel

WORLD = Automaton(name="tomita_4", length=12)
NETWORKS = [{"positions": each} for each in ("learned", "rotary", "none")]
NETWORKS += [{"architecture": each} for each in ("rnn", "lstm", "mamba", "mamba2")]
WORDS = [(0, 1, 1, 0, 0, 1, 0, 2), (1,), (1, 0, 0, 1, 1, 0, 1, 1, 0, 1, 0, 0, 1, 1, 0, 1, 0, 1, 2)]


def scratch(world=WORLD, **values):
    spec = Scratch(**{"size": "tiny", "layers": 2} | values)
    return ScratchModel.open(spec, world, 0, "cpu", lambda: None)


def assert_cursor_agrees(model, plain):
    prefixes = [word[: len(word) // 2] for word in WORDS]
    cursor = model.follow(prefixes)
    for rows, tokens in [
        ([2, 0, 0, 1], [1, 0, 2, 1]),
        ([3, 1], [0, 0]),
        ([0, 0], [1, 2]),
        ([], []),
    ]:
        assert np.allclose(cursor.probabilities, list(map(plain, prefixes)), atol=2e-5)
        if prefixes := [(*prefixes[row], t) for row, t in zip(rows, tokens, strict=True)]:
            cursor.advance(np.array(rows), np.array(tokens))


@pytest.mark.parametrize("values", NETWORKS, ids=str)
def test_batches_and_cursors_agree_with_each_prefix_read_alone(values):
    model = scratch(**values)
    with torch.no_grad():  # as trained weights would, these make padding matter
        for tensor in model.network.parameters():
            tensor += 0.1 * torch.randn_like(tensor)

    def alone(prefix):
        return model.predict([(*prefix, 0)])[0][-1]

    for word, probabilities in zip(WORDS, model.predict(WORDS), strict=True):
        assert np.allclose(probabilities, [alone(word[:at]) for at in range(len(word))], atol=2e-5)
    assert_cursor_agrees(model, alone)
    hidden = model.activations(PrefixSet(WORDS, [[0, 3], [1], [5]]))
    assert hidden.shape == (2, 4, 64)
    read = model.network.head(torch.tensor(hidden[-1, 1])).softmax(-1).detach()
    assert np.allclose(read, alone(WORDS[0][:3]), atol=2e-5)


@pytest.mark.parametrize("positions", ["learned", "rotary", "none"])
def test_only_a_transformer_without_positions_is_blind_to_order(positions):
    first, second = scratch(positions=positions, layers=1).predict([(0, 1, 1, 2), (1, 0, 1, 2)])
    assert np.allclose(first[-1], second[-1], atol=2e-7, rtol=0) == (positions == "none")


@pytest.mark.parametrize("values", NETWORKS, ids=str)
def test_pretraining_learns_a_language_and_leaves_the_base_alone(values, tmp_path):
    model = scratch(**values, layers=1)
    before = model.predict(WORDS)
    method = {"kind": "pretrain", "steps": 60, "batch_size": 16, "learning_rate": 0.005}
    method |= {"samples": 1000, "dev_items": 50}
    spec = {"world": Automaton(name="tomita_2", length=8), "model": "scratch", "method": method}
    found = run_in_memory(spec | {"diagnostics": {"kind": "next_token", "n": 200}}, model, tmp_path)
    assert metric(found, "loss").value < metric(found, "loss", control="oracle").value + 0.05
    assert all(map(np.array_equal, before, model.predict(WORDS)))


def trained(model, folder, workspace=None, **method):
    workspace = workspace or MemoryWorkspace(folder)
    own = Pretrain(**{"steps": 8, "samples": 100, "dev_items": 10, "dev_checks": 2} | method)
    [result] = model.train([own.job(Subject(model, None), WORLD, 0, workspace)], workspace)
    return result


def test_interrupted_or_regrouped_training_gives_the_same_model(tmp_path, monkeypatch):
    class Stops(MemoryWorkspace):
        at = 5

        def advance(self, stage, done):
            if done == self.at:
                self.at = None
                raise Interrupted

    model, workspace = scratch(), Stops(tmp_path)
    expected = np.concatenate(trained(model, tmp_path).predict(WORDS))
    with pytest.raises(Interrupted):
        trained(model, tmp_path, workspace)
    resumed = trained(model, tmp_path, workspace)
    assert "Resuming after step 5" in workspace.lines
    assert np.array_equal(np.concatenate(resumed.predict(WORDS)), expected)
    monkeypatch.setattr("workers.models.scratch.base._WORTH_A_PASS", 0)
    regrouped = trained(model, tmp_path, micro_batch_size=5)
    assert np.allclose(np.concatenate(regrouped.predict(WORDS)), expected, atol=1e-4)


def test_a_network_refuses_other_tokens_and_too_many_positions(tmp_path):
    scratch().save_trained(tmp_path)
    with pytest.raises(UserError, match=r'reads .*"0", "1", "end"'):
        scratch(Automaton(regex="(ab)*")).with_trained(tmp_path)
    with pytest.raises(UserError, match="only 10 are learned"):
        scratch(context=10).predict(WORDS)


@pytest.mark.parametrize("name", ["llama", "gpt2", "mamba"])
@pytest.mark.parametrize("vocabulary", [("L", "stay", "R"), ("1", "10", "gum")], ids=str)
def test_a_token_of_several_pieces_gets_its_whole_probability(open_model, name, vocabulary):
    model = open_model(name).as_sequence_model(vocabulary)
    plain = open_model(name, fast=False).base
    ending = "," if "10" in vocabulary else ""  # or " 1" would take the chances of " 10" too

    def by_hand(prefix):
        def pieces(token):
            return plain.tokenizer.encode(f" {vocabulary[token]}{ending}", add_special_tokens=False)

        before, totals = model.opening + [p for token in prefix for p in pieces(token)], []
        for own in map(pieces, range(3)):
            logits = plain.network(torch.tensor([before + own])).logits[0, len(before) - 1 : -1]
            totals.append(logits.log_softmax(-1)[range(len(own)), own].sum())
        return torch.stack(totals).softmax(-1).numpy()

    assert min(map(len, model.codes)) > 1
    # In logarithms too, as the longer tokens of a random model are all but impossible.
    for word, probabilities in zip(WORDS[:2], model.predict(WORDS[:2]), strict=True):
        expected = [by_hand(word[:at]) for at in range(len(word))]
        assert np.allclose(np.log(probabilities), np.log(expected), atol=1e-3)
    assert_cursor_agrees(model, by_hand)


def test_lora_teaches_a_language_model_a_world(open_model, tmp_path):
    world = Automaton(name="tomita_2", length=8)
    diagnostics = [{"kind": "next_token", "n": 30}, {"kind": "probe", "n": 20, "samples": 30}]
    spec = {"world": world, "model": {"kind": "hf", "name": "llama"}, "diagnostics": diagnostics}
    before, after = (
        run_in_memory(spec | {"method": method}, open_model(), tmp_path)
        for method in ("zero_shot", Lora(steps=60, learning_rate=0.01))
    )
    assert metric(after, "loss").value < 0.5 < metric(before, "loss").value
    assert metric(after, "legal").value == after.reports["probe"].metrics[0].value == 1
