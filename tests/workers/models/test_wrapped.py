"""A user's own module: its scores against those computed by hand, and its limits."""

import math
import threading
import traceback
from typing import Literal

import numpy as np
import pytest
import torch
from torch import nn

import worldlab
from evaluation.activations import ActivationEdit
from evaluation.model_limits import FIRST_TOKEN_NOTE
from evaluation.protocols import BeyondLimits
from simulators.prefix_sets import PrefixSet
from tests.fixtures.own_networks import (
    START,
    VOCABULARY,
    WORLD,
    Lstm,
    Stepped,
    gpt2,
    logits_by_hand,
    loss_by_hand,
    transformer_lens,
)
from workers.models.wrapped.model import WrappedModel

NEXT_TOKEN = {"kind": "next_token", "n": 30}
PROBE = {"kind": "probe", "n": 10, "samples": 30, "dev_items": 10}
BIAS = {"kind": "inductive_bias", "tasks": 2, "n": 30, "examples": 8, "steps": 2}
EVERY_DIAGNOSTIC = [
    NEXT_TOKEN,
    PROBE,
    BIAS,
    {"kind": "length", "n": 10},
    {"kind": "same_state", "n": 20, "walks": 10},
    {"kind": "myhill_nerode", "n": 6, "compression_suffixes": 3, "depth": 3},
    {"kind": "extraction", "n": 12, "max_queries": 30},
    {"kind": "detours", "n": 8, "curve": []},
    {"kind": "transfer", "n": 10, "samples": 10, "steps": 2},
]
PRETRAIN = {"kind": "pretrain", "steps": 20, "samples": 100, "dev_items": 10, "learning_rate": 0.02}


def wrapped(network, **changes):
    return worldlab.wrap(network, **{"vocabulary": VOCABULARY, "start_token": START} | changes)


def opened(network, **changes):
    held = wrapped(network, **changes).held()
    return WrappedModel.open(held, worldlab.world(WORLD), lambda: None)


def blocks_of(network):
    return network.transformer.h if hasattr(network, "transformer") else network.blocks


@pytest.mark.parametrize("start", [START, None])
@pytest.mark.parametrize("make", [gpt2, Lstm, transformer_lens])
def test_the_loss_equals_the_one_computed_by_hand(make, start):
    network = make()
    result = worldlab.evaluate(wrapped(network, start_token=start), WORLD, NEXT_TOKEN)
    loss, removed = loss_by_hand(network, worldlab.world(WORLD), 30, start)
    assert result.metric("loss").value == pytest.approx(loss, abs=1e-4)
    assert result.metric("removed_probability").value == pytest.approx(removed, abs=1e-4)


def test_without_a_start_token_the_controls_skip_the_first_token_too():
    world = worldlab.world(WORLD)
    for start, first in ((START, 0), (None, 1), (START, 0)):  # the controls are cached
        result = worldlab.evaluate(wrapped(Lstm(), start_token=start), WORLD, NEXT_TOKEN)
        losses = [
            -math.log(world.probabilities(state)[token])
            for sequence in world.sequences("id", 30)
            for state, token in list(zip(world.path(sequence), sequence, strict=False))[first:]
        ]
        assert result.metric("loss", control="oracle").value == pytest.approx(np.mean(losses))
        assert (result.metric("loss").note == FIRST_TOKEN_NOTE) == (start is None)


@pytest.mark.parametrize("start", [START, None])
def test_every_diagnostic_works_and_leaves_the_module_as_it_was(start):
    network = Lstm()
    untrained_loss, _ = loss_by_hand(network, worldlab.world(WORLD), 30, start)
    network.head.eval()
    weights = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    model = wrapped(network, start_token=start, layers=network.blocks, untrained=Lstm)
    state = torch.get_rng_state()
    result = worldlab.evaluate(model, WORLD, EVERY_DIAGNOSTIC, method=PRETRAIN)

    metrics = result.metrics
    assert not metrics.note.str.contains("skipped|not finite", na=False).any()
    own = metrics[metrics.labels.map(len) == 0].dropna(subset="value")
    assert set(own.diagnostic) == {diagnostic["kind"] for diagnostic in EVERY_DIAGNOSTIC}
    assert result.metric("state_accuracy", control="random weights").value > 0
    assert result.metric("compression_precision", control="oracle").value == 1
    assert result.metric("loss").value < untrained_loss
    assert all(torch.equal(weights[name], now) for name, now in network.state_dict().items())
    assert all(tensor.grad is None for tensor in network.parameters())
    assert network.training and network.dropout.training and not network.head.training
    assert not any(part._forward_hooks for part in network.modules())
    assert torch.equal(state, torch.get_rng_state())


class Perfect(nn.Module):
    """Knows the world's probabilities after one or more tokens."""

    def forward(self, ids):
        world, logits = worldlab.world(WORLD), torch.zeros(*ids.shape, 3)
        for row, tokens in enumerate(ids.tolist()):
            for position, state in enumerate(world.path(tuple(tokens))[1:]):
                logits[row, position] = torch.tensor(world.probabilities(state) + 1e-20).log()
        return logits


def test_a_perfect_module_without_a_start_token_scores_as_the_oracle():
    model = worldlab.wrap(Perfect(), worldlab.world(WORLD).vocabulary())
    diagnostics = [*EVERY_DIAGNOSTIC[3:6], {"kind": "extraction", "n": 30}, EVERY_DIAGNOSTIC[7]]
    result = worldlab.evaluate(model, WORLD, diagnostics)
    assert result.metric("excess_cross_entropy").value == pytest.approx(0, abs=1e-5)
    assert result.metric("same_state_divergence").value == pytest.approx(0, abs=1e-5)
    for name in ("compression_precision", "distinction_recall", "same_language", "random_detours"):
        assert result.metric(name).value == 1, name


def test_a_report_card_gives_no_pass_for_lengths_that_were_skipped():
    model = worldlab.wrap(Perfect(), worldlab.world(WORLD).vocabulary(), context=15)
    card = worldlab.evaluate(model, WORLD, {"kind": "length", "n": 40}).card
    assert "passes on 1 of 2 splits" in " ".join(str(card).split())


def test_splits_beyond_the_context_are_skipped_and_the_others_are_unchanged():
    network, length = Lstm(), {"kind": "length", "n": 10}
    model = wrapped(network, layers=network.blocks, context=16)
    result = worldlab.evaluate(model, WORLD, [length, PROBE | {"splits": ["id", "ood_4x"]}])
    whole = worldlab.evaluate(wrapped(network), WORLD, length)
    for split in ("id", "ood_2x"):
        values = [r.metric("excess_cross_entropy", split=split).value for r in (result, whole)]
        assert values[0] == pytest.approx(values[1], abs=1e-5)
    for name in ("excess_cross_entropy", "state_accuracy"):
        skipped = result.metric(name, split="ood_4x")
        assert skipped.value is None and "context of 16" in skipped.note
    assert result.metric("state_accuracy", control="random weights").note.startswith("no untrained")
    assert wrapped(gpt2(positions=9)).context == 9
    with pytest.raises(ValueError, match=r"context: .* need 8 positions"):
        worldlab.evaluate(wrapped(network, context=7), WORLD, NEXT_TOKEN)
    with pytest.raises(ValueError, match="activations can be read"):
        worldlab.evaluate(wrapped(network), WORLD, PROBE)


def test_a_context_need_only_hold_the_games_that_occur():
    class Countdown(worldlab.TokenWorld):
        kind: Literal["countdown"] = "countdown"

        def vocabulary(self):
            return "0", "1"

        def start(self):
            return 5

        def step(self, state, token):
            return state - token - 1 if token < state else None

    diagnostics = [NEXT_TOKEN, *EVERY_DIAGNOSTIC[3:6]]
    metrics = worldlab.evaluate(wrapped(gpt2(positions=8)), Countdown(), diagnostics).metrics
    skipped = metrics[metrics.note.str.startswith("skipped", na=False)]
    assert set(skipped.split) == {"ood_2x", "ood_4x"}


@pytest.mark.parametrize("make", [gpt2, Lstm, Stepped, transformer_lens])
def test_layers_are_read_and_edited_where_a_plain_hook_finds_them(make):
    network = make()
    model, last = opened(network, layers=blocks_of(network)), len(blocks_of(network)) - 1
    prefixes = PrefixSet([(0, 1, 1, 0), (1, 1)], [[0, 2, 4], [1, 2]])
    activations = model.activations(prefixes)

    def by_hand(tokens, change=lambda output: None):
        calls = []

        def hook(_, inputs, output):
            calls.append(output if isinstance(output, torch.Tensor) else output[0])
            if make is not Stepped or len(calls) == len(tokens) + 1:
                change(calls[-1].view(-1, calls[-1].shape[-1])[-1])

        with blocks_of(network)[last].register_forward_hook(hook):
            logits = logits_by_hand(network, [START, *(model.ids[token] for token in tokens)])
        return calls[-1].flatten(0, -2)[-1], logits[-1, list(model.ids)]

    for place, tokens in enumerate([(), (0, 1), (0, 1, 1, 0), (1,), (1, 1)]):
        expected = by_hand(tokens)[0]
        np.testing.assert_allclose(activations[last, place, : len(expected)], expected, atol=1e-5)

    values = np.random.default_rng(0).normal(size=(2, activations.shape[-1])).astype(np.float32)
    edit = ActivationEdit([4, 2], {last: values})
    edited = model.activations(PrefixSet.whole(prefixes.sequences), "logits", edit)[0]
    for row, tokens in enumerate(prefixes.sequences):
        added = torch.tensor(values[row])
        expected = by_hand(tokens, lambda output, added=added: output.add_(added[: len(output)]))
        np.testing.assert_allclose(edited[row], expected[1], atol=1e-4)

    delayed = PrefixSet.whole(prefixes.sequences), "logits", ActivationEdit([1, 1], {0: values})
    if make in (gpt2, transformer_lens):
        assert not np.allclose(model.activations(*delayed), model.activations(*delayed[:2]))
    else:
        with pytest.raises(BeyondLimits, match="recurrent"):
            model.activations(*delayed)


class Stacked(nn.Module):
    """Its layer holds a batch-first LSTM of two layers, which starts from a learned state."""

    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(5, 6), nn.Linear(4, 5)
        self.blocks = nn.ModuleList([nn.LSTM(6, 7, 2, batch_first=True, proj_size=4)])
        self.first = nn.ParameterList([torch.randn(2, 1, 4), torch.randn(2, 1, 7)])

    def forward(self, ids):
        first = tuple(part.repeat(1, len(ids), 1) for part in self.first)
        return self.head(self.blocks[0](self.embedding(ids), hx=first)[0])


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("make", [Lstm, Stepped, Stacked])
def test_a_recurrent_module_given_another_prefix_s_state_goes_on_from_that_prefix(make):
    network, donors = make(), [(1, 1, 1), (0,)]
    model, sequences = opened(network, layers=network.blocks), [(0, 1, 1, 0), (1, 0, 0)]
    states = model.activations(PrefixSet.whole(donors), "state")
    edit = ActivationEdit([2, 1], dict(enumerate(states)), "state", replaces=True)
    prefixes = PrefixSet(sequences, [[2, 4], [1, 3]])
    spliced = PrefixSet.whole([donors[0], (1, 1, 1, 1, 0), donors[1], (0, 0, 0)])
    for site in ("logits", "residual", "state"):
        np.testing.assert_allclose(
            model.activations(prefixes, site, edit), model.activations(spliced, site), atol=1e-5
        )


def test_a_cell_that_hides_its_state_is_not_edited():
    class Cell(nn.Module):
        def forward(self, inputs, _):
            self.total = inputs + self.total
            return self.total.tanh()

    class Hiding(Stepped):
        def forward(self, ids):
            self.blocks[0].total = 0
            steps = [self.blocks[0](inputs, None) for inputs in self.embedding(ids).unbind(1)]
            return self.head(torch.stack(steps, dim=1))

    network = Hiding()
    network.blocks[0] = Cell()
    with pytest.raises(BeyondLimits, match="carries was not found"):
        opened(network, layers=network.blocks).activations(PrefixSet.whole([(0, 1)]), "state")


def test_a_cursor_agrees_with_whole_sequences():
    model = opened(gpt2())
    cursor = model.follow([(), (1, 1)])
    cursor.advance(np.array([1, 0, 1]), np.array([0, 1, 1]))
    expected = [rows[-1] for rows in model.predict([(1, 1, 0, 0), (1, 0), (1, 1, 1, 0)])]
    np.testing.assert_allclose(cursor.probabilities, expected, atol=1e-5)


def test_the_hash_follows_the_weights_and_the_vocabulary():
    network = Lstm()
    model = wrapped(network)
    assert model.digest == wrapped(Lstm()).digest != wrapped(Lstm(), start_token=1).digest
    assert model.digest != wrapped(network, vocabulary=VOCABULARY[::-1]).digest
    nn.init.zeros_(network.head.weight), nn.init.zeros_(network.head.bias)
    assert model.snapshot().digest != model.digest
    loss = worldlab.evaluate(model, WORLD, NEXT_TOKEN).metric("loss")
    assert loss.value == pytest.approx(math.log(3))


class Altered(Lstm):
    def __init__(self, alter):
        super().__init__()
        self.alter = alter

    def forward(self, ids):
        return self.alter(super().forward(ids)[0])


class Unmasked(nn.Module):
    def __init__(self, batch_first=True):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.head = nn.Embedding(5, 8), nn.Linear(8, 5)
        self.block = nn.TransformerEncoderLayer(8, 2, 8, batch_first=batch_first)

    def forward(self, ids):
        return self.head(self.block(self.embedding(ids)))


@pytest.mark.parametrize(
    ("make", "changes", "message"),
    [
        (lambda: "net", {}, "module: must be a torch.nn.Module"),
        (lambda: Altered(lambda logits: logits[:, -1]), {}, r"module: .*not \[5, 5\]"),
        (lambda: Altered(lambda logits: logits.mT), {}, r"module: .*not \[5, 5, 8\]"),
        (lambda: Altered(lambda logits: None), {}, "module: it must return logits"),
        (lambda: Altered(lambda logits: logits * math.nan), {}, "module: .*NaN"),
        (lambda: Altered(lambda x: x.softmax(-1)), {}, "module: it returns probabilities"),
        (lambda: Altered(lambda x: x.bfloat16().softmax(-1)), {}, "module: it returns probab"),
        (lambda: Altered(lambda x: x + torch.rand_like(x)), {}, "module: .*different logits"),
        (lambda: Altered(lambda x: x * x.shape[1]), {}, "module: .*length of the row"),
        (Unmasked, {}, "module: it is not causal"),
        (lambda: Unmasked(batch_first=False), {}, "module: .*batch_first"),
        (Lstm, {"vocabulary": VOCABULARY[:4]}, "vocabulary: it has 4 entries.* 5 tokens"),
        (Lstm, {"vocabulary": [*VOCABULARY, "2"]}, "vocabulary: it has 6 entries"),
        (Lstm, {"vocabulary": [0, 1, "end", None, None]}, "vocabulary: entry 0 is 0"),
        (Lstm, {"vocabulary": ["0", "0", "end", None, None]}, "vocabulary: '0' occurs 2"),
        (Lstm, {"vocabulary": {"0": 0}}, "vocabulary: must be a list"),
        (Lstm, {"start_token": 5}, "start_token: .* 0 to 4"),
        (Lstm, {"start_token": "end"}, "start_token: "),
        (Lstm, {"layers": [nn.Linear(2, 2)]}, "layers: entry 0, a Linear, is not part"),
        (Lstm, {"layers": ["blocks.0"]}, "layers: entry 0 is 'blocks.0'"),
        (Lstm, {"context": 0}, "context: "),
        (Lstm, {"untrained": 3}, "untrained: "),
    ],
)
def test_bad_arguments_are_refused_by_name(make, changes, message):
    with pytest.raises(ValueError, match=f"^{message}"):
        wrapped(make(), **changes)


def test_log_probabilities_score_as_logits():
    networks = Altered(lambda logits: logits), Altered(lambda logits: logits.log_softmax(-1))
    networks[1].load_state_dict(networks[0].state_dict())
    results = [worldlab.evaluate(wrapped(network), WORLD, NEXT_TOKEN) for network in networks]
    assert results[1].metric("loss").value == pytest.approx(results[0].metric("loss").value)


def test_faults_that_only_a_run_shows_are_refused_by_name():
    network = Lstm()
    with pytest.raises(ValueError, match="layers: the module's forward never calls blocks"):
        wrapped(network, layers=[network.blocks])
    with pytest.raises(ValueError, match="vocabulary: it lacks the world's token 'end'"):
        worldlab.evaluate(wrapped(network, vocabulary=["$", *VOCABULARY[1:]]), WORLD, NEXT_TOKEN)
    with pytest.raises(ValueError, match=r"untrained: .*shares weights"):
        same = wrapped(network, layers=network.blocks, untrained=lambda _: network)
        worldlab.evaluate(same, WORLD, PROBE)
    with pytest.raises(ValueError, match="reads tokens, and Orbits has none"):
        worldlab.evaluate(wrapped(network), "orbits", "next_position")
    late = Altered(lambda x: x.masked_fill(torch.arange(x.shape[1])[:, None] > 9, math.nan))
    with pytest.raises(ValueError, match=r"module: .*NaN"):
        worldlab.evaluate(wrapped(late), WORLD, {"kind": "length", "n": 5})


def test_an_exception_in_the_users_forward_keeps_its_traceback():
    def short_only(logits):
        return logits if logits.shape[1] <= 8 else 1 / 0

    network = Altered(short_only)
    with pytest.raises(ZeroDivisionError) as raised:
        worldlab.evaluate(wrapped(network), WORLD, {"kind": "length", "n": 5})
    assert traceback.extract_tb(raised.tb)[-1].name == "short_only"
    assert network.training


@pytest.mark.parametrize("flaw", ["lock", "lambda"])
def test_a_module_that_cannot_be_copied_is_trained_through_a_fresh_one(flaw):
    def make(seed=0):
        network = Altered(lambda logits: logits)
        network.extra = nn.Linear(5, 5)
        if flaw == "lock":
            network.lock = threading.Lock()
        else:
            network.alter = lambda logits: network.extra(logits)
        return network

    result = worldlab.evaluate(wrapped(make()), WORLD, [NEXT_TOKEN, BIAS])
    assert result.metric("r_ib").value is None and "`untrained`" in result.metric("r_ib").note
    with pytest.raises(ValueError, match="module: training needs a copy"):
        worldlab.evaluate(wrapped(make()), WORLD, NEXT_TOKEN, method=PRETRAIN)
    trained = worldlab.evaluate(wrapped(make(), untrained=make), WORLD, NEXT_TOKEN, method=PRETRAIN)
    assert trained.metric("loss").value < result.metric("loss").value


def test_a_fine_tuned_copy_predicts_without_dropout():
    network = Lstm()
    network.kept = network.head.weight * 2  # a tensor with a history, which torch will not copy
    copy, prefixes = opened(network)._copy(), PrefixSet.whole([(0, 1, 1)] * 2)
    [(_, in_training)] = copy.features(prefixes)
    with torch.no_grad():
        [(_, in_testing)] = copy.features(prefixes)
    assert not torch.allclose(*in_training) and torch.allclose(*in_testing)
    expected = logits_by_hand(network, [START, 4, 2, 2])[-1]
    assert torch.allclose(network.head(in_testing[0]).double(), expected, atol=1e-5)
