"""Faults that show on a GPU, reproduced without one."""

import logging
import mmap
import os
import subprocess
import sys
import threading
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import psutil
import pytest
import torch
from safetensors.torch import load_file

from evaluation.protocols import Example, Prompt
from evaluation.specs import RunSpec
from simulators.kinds import UserError
from store import predictions
from store.runs import roster
from store.runs.lifecycle import Device
from store.settings import Settings
from store.tables import INTERACTIVE_QUEUE
from tests.fixtures.labs import launch, spec, stored, work
from workers import capacity, interactive, subjects, watchdog
from workers.models import devices
from workers.models.hf import pickles, sources
from workers.models.hf.base_model import LoadOptions, load_network

COMMIT = "a" * 40
BODY = {"id": "o0", "mass": 1, "position": [0, 0], "velocity": [1, 0], "force": [0, 0]}
SCENE = {"objects": [BODY], "dt": 0.1, "steps": 1}


@pytest.fixture
def pickled_repository(model_folder, tmp_path, monkeypatch):
    """A tiny OPT in the hub's cache, as two pickled shards with tied embeddings."""
    repository = tmp_path / "hub" / "models--lab--opt"
    snapshot = repository / "snapshots" / COMMIT
    snapshot.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
    for path in (model_folder / "opt").glob("*.json"):
        (snapshot / path.name).write_bytes(path.read_bytes())
    tensors = load_file(model_folder / "opt" / "model.safetensors")
    embedding = tensors.pop("model.decoder.embed_tokens.weight")
    tied = dict.fromkeys(["model.decoder.embed_tokens.weight", "lm_head.weight"], embedding)
    for number, shard in enumerate((tied, tensors), 1):
        path = snapshot / f"pytorch_model-0000{number}-of-00002.bin"
        torch.save(shard, path, _use_new_zipfile_serialization=number == 1)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    return snapshot


def test_pickles_are_converted_once_if_the_operator_allows_it(pickled_repository, model_folder):
    with pytest.raises(UserError, match="WORLDLAB_CONVERT_PICKLES"):
        sources.fetch("lab/opt", None, [])
    source = sources.fetch("lab/opt", None, [], convert_pickles=True)
    assert (source.revision, source.on_hub) == (COMMIT, True)
    for path in pickled_repository.glob("*.bin"):
        path.unlink()
    assert sources.fetch("lab/opt", COMMIT, []) == source
    assert "model.decoder.layers.0.fc1" in sources.linear_layers("lab/opt", None, [])
    converted, original = (
        load_network(files, LoadOptions("cpu", "float32"))(torch.tensor([[5, 6, 7]])).logits
        for files in (source, sources.fetch("opt", None, [model_folder]))
    )
    assert torch.equal(converted, original)


class Touch:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


@pytest.mark.parametrize("content", [{"weight": Touch()}, {"step": 3}, [torch.ones(1)]])
def test_only_tensors_are_converted(content, tmp_path):
    torch.save(content, tmp_path / "pytorch_model.bin")
    with pytest.raises(ValueError, match=r"pytorch_model\.bin is"):
        pickles.convert([tmp_path / "pytorch_model.bin"], tmp_path)
    assert not Path("touched").exists()


def test_the_untrained_control_is_quantised_like_the_model(model_folder):
    source = sources.fetch("qwen", None, [model_folder])
    trained, control, again = (
        load_network(source, LoadOptions("cpu", "float32", "4bit", random_seed=seed)).state_dict()
        for seed in (None, 1, 1)
    )
    assert {n: t.dtype for n, t in control.items()} == {n: t.dtype for n, t in trained.items()}
    name = "model.layers.0.mlp.up_proj.weight"
    assert control[name].dtype == torch.uint8
    assert torch.equal(control[name], again[name]) and not torch.equal(control[name], trained[name])


def test_the_estimate_counts_the_untrained_control(with_models, tmp_path):
    def needed(**probe):
        values = spec(with_models) | {"diagnostics": [{"kind": "probe"} | probe]}
        return capacity.least_memory(Settings(home=tmp_path / "home"), [RunSpec(**values)])[1]

    assert needed() == 2 * needed(random_weights=False) > 0


@pytest.mark.parametrize(("major", "needed"), [(7, "float32"), (8, "bfloat16")])
def test_the_estimate_for_a_gpu_follows_its_precision(major, needed, monkeypatch):
    card = SimpleNamespace(name="A GPU", major=major, total_memory=16e9)
    monkeypatch.setattr(torch, "empty", lambda *_, **__: None)
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(torch.cuda, "get_device_properties", {1: card}.get)
    answer = subprocess.CompletedProcess([], 0, devices.describe("cuda:1"))
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: answer)
    device = capacity.worker_device(Settings(device="cuda:1"))
    assert device.needed("float32", "bfloat16") == needed and device.memory_gb == 16
    assert devices.choose_precision("auto", torch.device("cuda:1")) == getattr(torch, needed)


@pytest.mark.parametrize(
    "message",
    [
        "Invalid buffer size: 18.00 GiB",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
    ],
)
def test_every_allocator_halves_the_batch(message):
    def allocate(size):
        if size > 2:
            raise RuntimeError(message)
        return size

    assert devices.AdaptiveBatchSize(8, lambda _: None).attempt(allocate, 8) == 2


def test_nothing_beyond_the_context_reaches_the_network(open_model):
    model, text = open_model("gpt2"), "1" * 1100
    for call in (
        lambda: model.loss([Example(text, "answer")]),
        lambda: model.opening_probabilities([Prompt(text, 4, opening="<sim>")]),
        lambda: model.generate([Prompt("Hi", 4, opening=text)]),
    ):
        with pytest.raises(UserError, match="context length of gpt2 is 1,024"):
            call()


class ProcessEnded(BaseException):
    pass


@pytest.fixture
def failing_gpu(monkeypatch):
    """Loading any model causes a device-side assert, after which every CUDA call fails."""

    def fail(*_):
        raise RuntimeError("CUDA error: device-side assert triggered")

    def end(_):
        raise ProcessEnded

    monkeypatch.setattr(subjects, "root_model", fail)
    monkeypatch.setattr(torch.cuda, "synchronize", fail)
    for name in ("is_initialized", "device_count", "memory_reserved"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: 1)
    monkeypatch.setattr(os, "_exit", end)


def test_a_broken_gpu_ends_the_process_and_spares_the_queue(failing_gpu, sqlite_database):
    first, second = launch(sqlite_database), launch(sqlite_database, seed=1)
    with pytest.raises(ProcessEnded):
        work(sqlite_database)
    assert "device-side assert" in stored(sqlite_database, first).error
    assert [stored(sqlite_database, run).status for run in (first, second)] == ["failed", "queued"]


def demo(database, model, device):
    """Returns the result of a request of the demo page."""
    with database.write() as session:
        roster.report(session, "demo", INTERACTIVE_QUEUE, device, 60)
        session.flush()
        key = predictions.ask(session, "tab", {"model": model, "scene": SCENE}).id
    interactive.drain(database, threading.Event(), device)
    with database.read() as session:
        return predictions.find(session, key).result


def test_a_broken_gpu_ends_the_process_of_the_demo(failing_gpu, sqlite_database):
    with pytest.raises(ProcessEnded):
        demo(sqlite_database, "oracle", Device("cpu", 8))


def test_the_demo_refuses_a_model_that_does_not_fit(with_models, sqlite_database, monkeypatch):
    monkeypatch.setattr(devices, "available_gpu_gb", lambda _: 1e-5)  # a run holds the rest
    for device in (Device("cpu", 1e-5), Device("A GPU", 80)):
        assert "has 1e-05 GB" in demo(sqlite_database, with_models, device)["error"]
    assert "steps" in demo(sqlite_database, with_models, Device("cpu", 8))


def test_an_idle_worker_hands_its_gpu_memory_back(sqlite_database, monkeypatch):
    calls = []
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "empty_cache", lambda: calls.append("emptied"))
    launch(sqlite_database)
    work(sqlite_database)
    demo(sqlite_database, "oracle", Device("cpu", 8))
    assert len(calls) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports mapped files apart")
def test_the_watchdog_does_not_count_mapped_files(tmp_path):
    process, size = psutil.Process(), 64 << 20
    with (tmp_path / "shard").open("w+b") as file:
        file.truncate(size)
        before, resident = watchdog.private_memory(process), process.memory_info().rss
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as shard:
            assert not any(shard[:: mmap.PAGESIZE])
            assert process.memory_info().rss - resident > size / 2
            assert watchdog.private_memory(process) - before < size / 2


def test_bitsandbytes_does_not_advise_remote_code(caplog):
    message = "Failed to load CPU gemm_4bit_forward from kernels-community: %s."
    package = Path(find_spec("bitsandbytes").origin).parent
    assert message in (package / "backends" / "cpu" / "ops.py").read_text()
    logger = logging.getLogger("bitsandbytes.backends.cpu.ops")
    logger.warning(message, "set trust_remote_code=True")
    logger.warning("Another warning")
    assert caplog.messages == ["Another warning"]
