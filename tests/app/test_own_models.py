"""A user's own network in the lab: as a checkpoint, as a plugin, and as a saved result."""

import sys

import pytest
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

import worldlab
from evaluation import registry
from evaluation.models.hf import HuggingFace
from evaluation.plugins import loading
from simulators.kinds import UserError
from simulators.spelling import as_text
from store import queries
from tests.fixtures.labs import stored, work
from tests.fixtures.own_networks import START, VOCABULARY, WORLD, Lstm, gpt2, loss_by_hand
from workers.models.hf.encodable import encode

NEXT_TOKEN = {"kind": "next_token", "n": 30}
PROBE = {"kind": "probe", "n": 10, "samples": 30, "dev_items": 10}
PRETRAIN = {"kind": "pretrain", "steps": 20, "samples": 100, "dev_items": 10, "learning_rate": 0.02}
PLUGIN = """
import worldlab
from tests.fixtures.own_networks import START, VOCABULARY, Lstm

WEIGHTS = [0]


@worldlab.register
class OurLstm(worldlab.Model):
    fault: str = ""

    def load(self, world):
        network = Lstm(WEIGHTS[0])
        if self.fault == "raises":
            raise KeyError("no such checkpoint")
        model = worldlab.wrap(network, VOCABULARY, start_token=START)
        return network if self.fault == "unwrapped" else model
"""


def word_tokenizer(unknown="<unk>", **special):
    ids = {"end": 0, "<unk>": 1, "1": 2, "<s>": 3, "0": 4}
    tokenizer = Tokenizer(models.WordLevel(ids, unk_token=unknown))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special)


@pytest.fixture
def checkpoints(tmp_path):
    network, folder = gpt2(), tmp_path / "home" / "models"
    for name in ("my-gpt", "bare-gpt"):
        network.save_pretrained(folder / name)
    word_tokenizer(unk_token="<unk>", bos_token="<s>").save_pretrained(folder / "my-gpt")
    return network


@pytest.fixture
def ran(client, sqlite_database):
    def run(model, diagnostics=(NEXT_TOKEN,), **more):
        spec = {"world": WORLD, "model": model, "diagnostics": diagnostics} | more
        response = client.post("/api/v1/runs", json=spec)
        assert response.status_code == 201, response.text
        work(sqlite_database)
        row = stored(sqlite_database, response.json()["id"])
        with sqlite_database.read() as session:
            metrics = queries.metrics(session, [row])[row.id]
        return row, {(m.name, m.split, *m.labels.values()): m for m in metrics}

    return run


def test_a_checkpoint_reads_its_own_ids(checkpoints, ran):
    native, world = {"kind": "hf", "tokens": "native"}, worldlab.world(WORLD)
    bare = native | {"name": "bare-gpt", "vocabulary": ["end", None, 1, None, 0]}
    for model, start in (
        (native | {"name": "my-gpt"}, START),
        (bare | {"start_token": START}, START),
        (bare, None),
    ):
        row, metrics = ran(model)
        assert row.error is None
        expected = loss_by_hand(checkpoints, world, 30, start)[0]
        assert metrics["loss", "id"].value == pytest.approx(expected, abs=1e-4)
        assert row.provenance["token_ids"] == "0 → 4, 1 → 2, end → 0"
        assert row.provenance["start_token"] == ("none" if start is None else start)

    row, trained = ran(native | {"name": "my-gpt"}, [NEXT_TOKEN, PROBE], method=PRETRAIN)
    assert row.error is None and trained["loss", "id"].value < 0.9 * expected
    assert trained["state_accuracy", "id", "random weights"].value > 0
    _, again = ran({"kind": "run", "id": row.id})
    assert again["loss", "id"].value == pytest.approx(trained["loss", "id"].value)

    assert (
        "model.vocabulary: bare-gpt has no tokenizer" in ran(native | {"name": "bare-gpt"})[0].error
    )
    assert "model.vocabulary: it has 3 entries" in ran(bare | {"vocabulary": "0, 1, end"})[0].error
    assert "no single token for 'L'" in ran(native | {"name": "my-gpt"}, world="lattice")[0].error


def test_a_tokenizer_that_cannot_encode_the_prompt_is_never_scored(checkpoints, ran):
    questions = {"world": "point_mass", "diagnostics": [{"kind": "accuracy", "n": 1}]}
    for name, changes in (("my-gpt", {}), ("my-gpt", questions), ("bare-gpt", {})):
        row, metrics = ran({"kind": "hf", "name": name}, **changes)
        assert row.error.startswith("model.tokens: ") and "native" in row.error
        assert not metrics


def test_unknown_tokens_and_dropped_characters_are_refused_but_normalising_is_not():
    letters = Tokenizer(models.BPE({letter: id for id, letter in enumerate("abc1")}, []))
    letters.normalizer = normalizers.Lowercase()
    dropping = transformers.PreTrainedTokenizerFast(tokenizer_object=letters)
    assert encode(dropping, ["A b\n1"], add_special_tokens=True) == [[0, 1, 3]]
    for tokenizer, text in (
        (dropping, "a-1"),
        (word_tokenizer(unk_token="<unk>"), "0 k"),
        (word_tokenizer(), "0 k"),
        (word_tokenizer(unknown="absent"), "0 k"),
    ):
        with pytest.raises(UserError, match="cannot encode"):
            encode(tokenizer, ["1", text], add_special_tokens=True)


def test_a_text_model_records_what_it_read(with_models, ran):
    row, _ = ran(with_models, [{"kind": "next_token", "n": 1}])
    read = "A sequence of the tokens 0, 1, end.\nSequence: 0 1 end"
    assert (row.error, row.provenance["tokens_as_text"]) == (None, read)


def test_native_parameters_survive_a_form_and_change_no_other_key():
    spec = HuggingFace(name="m", tokens="native", vocabulary=[None, "(", None, "a, b"])
    typed = {"name": "m", "tokens": "native", "vocabulary": as_text(spec.vocabulary)}
    assert HuggingFace.model_validate(typed) == spec
    assert not {"tokens", "vocabulary", "start_token"} & HuggingFace(name="m").keyed_values().keys()
    with pytest.raises(ValueError, match="start_token: it applies only with tokens: native"):
        HuggingFace(name="m", start_token=0)


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "ours.py").write_text(PLUGIN)
    loading.import_plugin(str(tmp_path / "ours.py"))
    yield sys.modules["ours"]
    del registry.KINDS["models"]["ours/our_lstm"], sys.modules["ours"]


def test_a_plugins_model_is_trained_and_built_on_in_the_queue(plugin, ran):
    row, metrics = ran("our_lstm", [NEXT_TOKEN, PROBE])
    expected = loss_by_hand(Lstm(), worldlab.world(WORLD), 30)[0]
    assert metrics["loss", "id"].value == pytest.approx(expected, abs=1e-4)
    assert metrics["state_accuracy", "id"].note == "skipped: the model was wrapped without layers"

    row, trained = ran("our_lstm", method=PRETRAIN)
    assert trained["loss", "id"].value < expected
    _, again = ran({"kind": "run", "id": row.id})
    assert again["loss", "id"].value == pytest.approx(trained["loss", "id"].value)
    plugin.WEIGHTS[0] = 1
    assert "are not those with which" in ran({"kind": "run", "id": row.id})[0].error

    assert "KeyError at ours.py, line 15" in ran({"kind": "our_lstm", "fault": "raises"})[0].error
    assert (
        "must return what worldlab.wrap" in ran({"kind": "our_lstm", "fault": "unwrapped"})[0].error
    )


def test_a_saved_result_opens_but_nothing_can_launch_it(client, sqlite_database, monkeypatch):
    monkeypatch.setenv("WORLDLAB_HOME", str(sqlite_database.settings.home))
    model = worldlab.wrap(Lstm(), VOCABULARY, start_token=START)
    run_id = worldlab.evaluate(model, WORLD, NEXT_TOKEN).save("Our LSTM")
    row = stored(sqlite_database, run_id)
    assert row.provenance["revision"] == row.spec["model"]["digest"] == model.digest
    assert "cannot be run again" in client.get(f"/runs/{run_id}").text
    assert "wrapped" not in client.get("/api/v1/catalog").text

    response = client.post("/api/v1/runs", json=row.spec)
    assert response.status_code == 422 and "wrapped" in response.text
    child = client.post(
        "/api/v1/runs", json={"world": WORLD, "model": {"kind": "run", "id": run_id}}
    )
    assert child.status_code == 422 and "cannot be run again" in child.text
