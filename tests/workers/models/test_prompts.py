"""Prompts and sampling in a local model."""

import shutil
from collections import Counter

import pytest
import torch
import transformers
from scipy import stats

from evaluation.protocols import Example, Prompt, Sampling
from simulators.kinds import UserError
from simulators.prefix_sets import PrefixSet
from workers.models.hf.random_models import CHAT_TEMPLATE
from workers.models.inference.sampling import sampling_probabilities

PROMPTS = {"system_prompt": "REPLY {{ 7*7 }}.", "prompt_template": 'Q: {question} As {"x": 1}.'}
SHOT = (Example("one", "1"),)


def turn(role, text):
    return f"<|im_start|>{role}\n{text}<|im_end|>\n"


def test_examples_training_and_probes_read_the_prompt_that_is_tested(open_model):
    model = open_model(**PROMPTS)
    system, opening = turn("system", "REPLY {{ 7*7 }}."), "<|im_start|>assistant\n"
    question = turn("user", 'Q: mass {question} two As {"x": 1}.') + opening
    solved = turn("user", 'Q: one As {"x": 1}.') + turn("assistant", "1")
    text = "mass {question} two"
    replies = model.generate([Prompt(text, 1, SHOT), Prompt(text, 1)])
    assert [reply.prompt for reply in replies] == [system + solved + question, system + question]
    [example] = model.format.encode_examples([Example(text, "2")])
    decode = model.format.tokenizer.decode
    assert decode(example.prompt) == system + question == model.as_read(text)
    inside = model.format.tokens_in_prefix(text, 4)
    assert decode(example.prompt[:inside]).endswith("Q: mass")
    direct = model.activations_of_ids(PrefixSet.whole([example.prompt]), "residual", None)
    assert (model.activations(PrefixSet.whole([text])) == direct).all()
    with pytest.raises(UserError, match=r"model\.system_prompt: .* predicts the world's tokens"):
        model.as_sequence_model(["a", "b"])


@pytest.mark.parametrize(
    "template",
    [
        "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"
        + CHAT_TEMPLATE,
        CHAT_TEMPLATE.replace("in messages", "in messages if turn.role != 'system'"),
    ],
    ids=["refuses", "drops"],
)
def test_a_chat_template_may_have_no_system_role(template, open_model, model_folder, tmp_path):
    shutil.copytree(model_folder / "llama", tmp_path / "llama")
    (tmp_path / "llama" / "chat_template.jinja").write_text(template)
    model = open_model(folder=tmp_path, system_prompt="Be brief.")
    assert model.format.render("two", SHOT).startswith(turn("user", "Be brief.\n\none"))
    assert model.provenance()["system_role"] is False


def test_without_a_chat_template_the_system_prompt_comes_first(open_model):
    model = open_model(chat_template=False, system_prompt="Go.", prompt_template="<{question}>")
    expected = "Go.\n\nQuestion: <one>\nAnswer: 1\n\nQuestion: <two>\nAnswer:"
    assert model.format.render("two", SHOT) == expected


def by_transformers(logits, temperature, top_p):
    scores = transformers.TemperatureLogitsWarper(temperature)(None, logits[None].double())
    return transformers.TopPLogitsWarper(top_p)(None, scores).softmax(-1)[0]


@pytest.mark.parametrize("top_p", [1e-9, 0.3, 0.9, 1.0])
@pytest.mark.parametrize("temperature", [0.01, 0.7, 2.0])
def test_the_distribution_is_that_of_transformers(temperature, top_p):
    for logits in 3 * torch.randn(20, 200, generator=torch.Generator().manual_seed(0)):
        ours = sampling_probabilities(logits, temperature, top_p)
        torch.testing.assert_close(ours, by_transformers(logits, temperature, top_p))


@pytest.mark.parametrize("name", ["llama", "mamba"])
def test_pairs_of_tokens_follow_the_exact_distribution(name, open_model, model_folder):
    model, prompt, count = open_model(name, batch_size=1000), [5, 6, 7], 1000
    network = transformers.AutoModelForCausalLM.from_pretrained(model_folder / name)

    @torch.no_grad()
    def logits_after(*reply):
        return network(torch.tensor([[*prompt, *reply]])).logits[0, -1]

    # A random network is nearly uniform, so the temperature is set to leave a few likely tokens.
    largest = logits_after().topk(4).values
    temperature, top_p = float(largest[0] - largest[3]) / 2.5, 0.8

    def nucleus(*reply):
        probabilities = by_transformers(logits_after(*reply), temperature, top_p).tolist()
        return {token: p for token, p in enumerate(probabilities) if p}

    exact = {(a, b): p * q for a, p in nucleus().items() for b, q in nucleus(a).items()}
    sampling = [Sampling(temperature, top_p, seed) for seed in range(count)]
    drawn = Counter(tuple(r.reply) for r in model.decode([prompt] * count, [2] * count, sampling))
    assert len(exact) > 3 and drawn.keys() <= exact.keys()
    expected = [count * p for p in exact.values()]
    assert stats.chisquare([drawn[pair] for pair in exact], expected).pvalue > 0.001


@pytest.mark.parametrize("name", ["llama", "mamba"])
def test_a_sample_depends_on_neither_batch_nor_drafts_nor_path(name, open_model):
    model, plain = open_model(name), open_model(name, fast=False)
    prompts = [[5, 6, 7], [5, 6, 7], [9, 8, 7, 6, 5], [5, 6, 7]]
    sampling = [Sampling(1, 0.9, 0), Sampling(1, 0.9, 1), Sampling(0.5, 1, 0), None]
    alone = [plain.decode([p], [6], [s])[0].reply for p, s in zip(prompts, sampling, strict=True)]
    assert len(set(map(tuple, alone))) == 4
    for order in ([0, 1, 2, 3], [3, 2, 1, 0], [1, 1, 0], [0]):  # later rounds verify drafts
        chosen = [prompts[i] for i in order], [6] * len(order), [sampling[i] for i in order]
        assert [row.reply for row in model.decode(*chosen)] == [alone[i] for i in order]
