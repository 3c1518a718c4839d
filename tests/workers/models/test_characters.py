from random import Random
from typing import Literal

import numpy as np
import pytest
import torch

from evaluation.activations import ActivationEdit
from evaluation.asking import solved_examples
from evaluation.experiment import restore, run_experiment
from evaluation.kinds import Subject
from evaluation.lineage import Lineage
from evaluation.memory_workspace import MemoryWorkspace
from evaluation.methods import lora
from evaluation.methods.stepwise import Stepwise
from evaluation.models.scratch import Scratch
from evaluation.protocols import Example, Prompt, Sampling
from evaluation.specs import RunSpec
from evaluation.streaming import processes
from simulators.kinds import UserError
from simulators.point_mass.world import PointMass
from simulators.prefix_sets import PrefixSet
from simulators.worlds import QuestionWorld
from workers.models.exporting import as_module
from workers.models.inference.sampling import draw_token
from workers.models.scratch import characters
from workers.models.scratch.text_model import CharacterModel, encode_example

NETWORKS = [{"positions": name} for name in ("learned", "rotary", "none", "coupled")]
NETWORKS += [{"architecture": name} for name in ("rnn", "lstm", "mamba", "mamba2")]
TEXTS = ["Add: 1+2", "Add: 31+4", "Add: 5+6", "Add: 7+8 ½"]


class Successor(QuestionWorld):
    kind: Literal["successor"] = "successor"

    def question(self, rng, split):
        number = int(rng.integers(4))
        return f"{number}+1", number + 1


def opened(**settings):
    spec = Scratch(size="tiny", reads="characters", **{"layers": 2} | settings)
    model = CharacterModel.open(spec, 0, "cpu", lambda: None)
    with torch.no_grad():  # so that every output depends strongly on the whole text
        for weight in model.network.parameters():
            weight.add_(0.1 * torch.randn_like(weight))
    return model


def plain_logits(model, ids):
    return model.network.head(model.network.layers(torch.tensor([list(ids)]))[-1][0])


def test_any_text_survives_the_vocabulary():
    random = Random(0)
    for _ in range(200):
        text = "".join(random.choices("a9 ~\n\t\0\x7f²→é😀", k=random.randrange(9)))
        ids = characters.encode(text)
        assert characters.decode(ids) == text and max(ids, default=0) < characters.REPLY
    assert list(characters.encode(" 0~\n²")) == [0, 16, 94, 95, 108, 98, 107, 98]
    assert characters.decode([33, 100, 33, characters.REPLY]) == "A\ufffdA\ufffd"


@pytest.mark.parametrize("settings", NETWORKS, ids=str)
@torch.no_grad()
def test_batched_replies_equal_those_made_one_token_at_a_time(settings):
    model = opened(**settings)
    prompts = [Prompt(text, 2 + index % 2) for index, text in enumerate(TEXTS)]
    prompts += [Prompt(TEXTS[0], 3, opening="<"), Prompt(TEXTS[1], 3, sampling=Sampling(1, 0.9, 7))]
    for prompt, reply in zip(prompts, model.generate(prompts), strict=True):
        given, written = (
            characters.encode_prompt(prompt.text) + characters.encode(prompt.opening),
            [],
        )
        while len(prompt.opening) + len(written) < 2 * prompt.answer_length:
            logits = plain_logits(model, [*given, *written])[-1]
            draw = prompt.sampling
            token = draw_token(logits, draw, len(written)) if draw else int(logits.argmax())
            if token == characters.END:
                break
            written.append(token)
        assert reply.text == prompt.opening + characters.decode(written)
        assert reply.cut_off == (token != characters.END)


@pytest.mark.parametrize("settings", NETWORKS[:6], ids=str)
def test_the_loss_with_a_shared_prefix_is_the_plain_loss_on_the_answers(settings):
    model = opened(**settings)
    examples = [encode_example(Example(t, "123"[i:], ends=i > 0), 3) for i, t in enumerate(TEXTS)]
    expected, weights = 0, list(model.network.parameters())
    for example in examples:
        log_probabilities = plain_logits(model, example.ids).log_softmax(-1)
        for at in range(example.prompt_length, len(example)):
            weight = 3 if at == example.prompt_length else 1
            expected = expected - weight * log_probabilities[at - 1, example.ids[at]]
    loss = model.summed_loss(examples)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    torch.testing.assert_close(
        torch.autograd.grad(loss, weights),
        torch.autograd.grad(expected, weights),
        atol=1e-3,
        rtol=1e-3,
    )


def test_training_in_bfloat16_follows_the_gradient_of_float32():
    network, ids = (
        opened(positions="rotary").network,
        torch.tensor([[*b"Add: 1+2"], [*b"Add: 3+4"]]),
    )

    def gradient(mixed):
        loss = network.head(network.outputs_from(ids, 6, mixed)).logsumexp(-1).sum()
        return torch.cat([g.ravel() for g in torch.autograd.grad(loss, list(network.parameters()))])

    assert 0 < (gradient(True) - gradient(False)).norm() < 0.05 * gradient(False).norm()


def test_activations_openings_and_the_exported_module_agree():
    model, prefixes = opened(positions="rotary"), PrefixSet.whole(TEXTS)
    [logits], module = model.activations(prefixes, "logits"), as_module(model)
    exported = module(torch.tensor([module.encode(TEXTS[3])]))[0, -1, :-1]
    np.testing.assert_allclose(exported.detach(), logits[3], atol=1e-4)
    expected = torch.tensor(logits).softmax(-1)[:, characters.encode("<")[0]]
    openings = model.opening_probabilities([Prompt(text, 1, opening="<") for text in TEXTS])
    np.testing.assert_allclose(openings, expected, rtol=1e-4)
    last = model.activations(prefixes)[1]
    edit = ActivationEdit(list(map(len, TEXTS)), {1: last[::-1].copy()}, replaces=True)
    np.testing.assert_allclose(
        model.activations(prefixes, "logits", edit)[0], logits[::-1], atol=1e-4
    )


def test_a_text_beyond_the_learned_positions_is_cut_off_or_refused():
    model = opened(context=12)
    [reply] = model.generate([Prompt(TEXTS[0], 50)])
    assert reply.cut_off and len(reply.text) <= 2
    with pytest.raises(UserError, match=r"model\.context: a prompt has 18 tokens"):
        model.generate([Prompt(TEXTS[0] * 2, 5)])


def carry_out(folder, ancestors=(), **values):
    folder.mkdir()
    lineage = Lineage([*(spec for spec, _ in ancestors), RunSpec(**values)])
    lineage.check()
    model, workspace = (
        CharacterModel.open(lineage.root, 0, "cpu", lambda: None),
        MemoryWorkspace(folder),
    )
    run_experiment(lineage.specs[-1], model, workspace, ancestors)
    chain = [*ancestors, (lineage.specs[-1], workspace)]
    return chain, restore(model, lineage.specs[-1].world, chain).model


@pytest.mark.parametrize("architecture", ["transformer", "rnn", "lstm", "mamba", "mamba2"])
def test_each_architecture_learns_a_question_world(architecture, tmp_path):
    [(_, workspace)], _ = carry_out(
        tmp_path / "run",
        world=Successor(),
        model={"kind": "scratch", "size": "tiny", "architecture": architecture},
        method={"kind": "finetune", "steps": 60, "batch_size": 8, "learning_rate": 0.01}
        | {"dev_items": 8, "samples": 32, "evaluate_at": [1]},
        diagnostics={"kind": "accuracy", "n": 12},
    )
    metrics = [m for m in workspace.reports["accuracy"].metrics if m.name == "accuracy"]
    scores = {m.labels.get("step"): m.value for m in metrics if "control" not in m.labels}
    assert scores[None] == 1 and scores[1] < 0.6


def test_point_mass_methods_and_probes_continue_from_each_other(tmp_path):
    world, short = PointMass(preset="simple"), {"steps": 3, "batch_size": 2, "dev_items": 2}
    examples, chain = solved_examples(world, world.questions("id", 2)), []
    asked = {"kind": "accuracy", "n": 2, "splits": ["id"]}
    probed = {"kind": "probe", "n": 10, "samples": 10, "dev_items": 10, "splits": ["id"]}
    model, losses = {"kind": "scratch", "size": "tiny"}, []
    for method, diagnostic in [
        ({"kind": "scratchpad"}, probed),
        ({"kind": "stepwise"}, asked),
        ({"kind": "selective", "threshold_items": 2, "learning_rate": 1e-9}, asked),
    ]:
        folder = tmp_path / method["kind"]
        chain, trained = carry_out(
            folder, chain, world=world, model=model, method=method | short, diagnostics=diagnostic
        )
        assert chain[-1][1].reports[diagnostic["kind"]].metrics[0].value is not None
        model = {"kind": "run", "id": "earlier"}
        losses.append(trained.loss(examples))
    # The last run changes no weight, so it ends where the second run left the network.
    assert losses[2] == pytest.approx(losses[1], rel=1e-4) != losses[0]


def test_many_samples_are_generated_during_the_training(monkeypatch, tmp_path):
    monkeypatch.setattr(processes, "spare_cores", lambda: 0)
    monkeypatch.setattr(lora, "_EXAMPLES_PER_PART", 8)
    world, model, workspace = PointMass(preset="simple"), opened(), MemoryWorkspace(tmp_path)
    method = Stepwise(weights="all", samples=300_000, steps=4, batch_size=2, dev_items=2)
    job = method.job(Subject(model, None, items_seen=5), world, 0, workspace)
    questions = [world.question_at("train", 5 + 8 + index) for index in range(8)]
    assert job.examples[8:16] == method.training_examples(None, world, questions)[:8]
    [trained] = model.train([job], workspace)
    assert job.dev_loss(trained) < job.dev_loss(model)
