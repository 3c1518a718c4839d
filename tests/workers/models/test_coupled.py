import pytest
import torch

from evaluation.protocols import Example
from tests.workers.models.test_characters import opened, plain_logits
from workers.models.scratch import characters, digit_places
from workers.models.scratch.windowed_attention import attend

PREFIX = "The same long opening in every prompt. "
EXAMPLES = [
    Example(f"{PREFIX}x -81.25, k 7.", "x2:5218- k0:7 " * 6, unscored=((3, 5),)),
    Example(f"{PREFIX}x -8.125, k 17.", "x3:5218- k1:071"),
]


def test_digits_have_their_places_and_a_reply_announces_its_own():
    prompt, reply = "1 m-81.25 7.", "x2:52 9"
    ids = torch.tensor([list(characters.encode_example(Example(prompt, reply)).ids)])
    run, wanted, offered = (row[0].tolist() for row in digit_places.places_of(ids))

    def places(indices):
        return [index - 9 if index >= 0 else None for index in indices]

    assert places(offered[1:13]) == [0, None, -9, 2, 1, 0, None, -1, -2, 1, 0, None]
    assert places(wanted[14:21]) == [None, None, -2, -1, 0, None, None]
    assert run[14:21] == [0, 1, 0, 1, 2, 0, 1]
    assert max(offered[13:]) < 0 and max(wanted[:14]) < 0


@pytest.mark.parametrize(("window", "count"), [(None, 150), (20, 150), (20, 70), (140, 1)])
def test_attention_in_chunks_equals_its_definition(window, count):
    torch.manual_seed(0)
    shapes = (2, 3, count, 8), (2, 3, 150, 8), (2, 3, 150, 4), (3, 30)
    inputs = queries, keys, values, scores = [torch.randn(s, requires_grad=True) for s in shapes]
    distances = torch.arange(150 - count, 150)[:, None] - torch.arange(150)
    logits = queries @ keys.mT + scores[:, distances.clamp(0, 29)]
    hidden = (distances < 0) | (distances > (window or 150))
    expected = logits.masked_fill(hidden, -torch.inf).softmax(-1) @ values
    for precision, tolerance in ((torch.float32, 1e-5), (torch.bfloat16, 0.04)):
        read = attend(*(part.to(precision) for part in inputs[:3]), scores, window).float()
        results = [
            [result, *torch.autograd.grad(result.square().sum(), inputs, retain_graph=True)]
            for result in (read, expected)
        ]
        for actual, wanted in zip(*results, strict=True):
            assert (actual - wanted).norm() < tolerance * wanted.norm()


@pytest.mark.parametrize("window", [None, 24])
def test_training_and_decoding_agree_with_the_plain_pass(window):
    model = opened(positions="coupled", attention_window=window)
    encoded = list(map(characters.encode_example, EXAMPLES))
    expected = 0
    for example, skipped in zip(encoded, ([3, 4], []), strict=True):
        ids, first = torch.tensor(list(example.ids)), example.prompt_length
        logits = plain_logits(model, example.ids)
        losses = torch.nn.functional.cross_entropy(
            logits[first - 1 : -1], ids[first:], reduction="none"
        )
        expected += losses.sum() - losses[skipped].sum()
        with torch.no_grad():  # the prompt too is fed one character at a time
            hidden, memory = model.network.begin([example.ids[:42]])
            for position in range(42, len(ids)):
                hidden, memory = model.network.extend(
                    memory, torch.tensor([0]), ids[None, position]
                )
                torch.testing.assert_close(
                    model.network.head(hidden)[0], logits[position], atol=1e-3, rtol=1e-3
                )
    assert model.summed_loss(encoded).item() == pytest.approx(expected.item(), rel=1e-5)
    assert model.count_targets(encoded) == sum(len(e.answer) + 1 for e in EXAMPLES) - 2
    rounded = opened(positions="coupled", attention_window=window, precision="bfloat16")
    rounded.network.train()
    assert rounded.summed_loss(encoded).item() == pytest.approx(expected.item(), rel=0.02)


def test_a_reply_cannot_see_its_later_characters():
    model, ids = opened(positions="coupled"), characters.encode_example(EXAMPLES[1]).ids
    whole = plain_logits(model, ids)
    for stop in range(len(ids) - 15, len(ids)):
        torch.testing.assert_close(plain_logits(model, ids[:stop]), whole[:stop], atol=1e-4, rtol=0)
