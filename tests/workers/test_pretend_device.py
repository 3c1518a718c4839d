"""Every method and diagnostic keeps its tensors on the right device, on a pretend GPU."""

from collections import Counter
from typing import get_args

import numpy as np
import pytest
import torch
from pydantic import ValidationError

from evaluation import experiment
from evaluation.diagnostics.physics import laws
from evaluation.lineage import Lineage
from evaluation.memory_workspace import MemoryWorkspace
from evaluation.models.scratch import Scratch
from evaluation.registry import KINDS
from evaluation.results import Report
from evaluation.specs import RunSpec
from simulators.kinds import UserError
from simulators.token_worlds import TokenWorld
from store.settings import Settings
from tests.fixtures.pretend_device import GPU, MisplacedTensor, pretend_gpu
from tests.frozen.cases import DIAGNOSTICS, WORLDS
from workers import subjects
from workers.loaders import hf
from workers.models.inference import packing
from workers.models.scratch import text_model

pytestmark = pytest.mark.filterwarnings("ignore:CUDA is not available", "ignore:.*without cuDNN")

SCRATCH = {"kind": "scratch", "size": "tiny"}
LLAMA = {"kind": "hf", "name": "llama", "precision": "float32", "max_new_tokens": 3}
WITHOUT_A_NETWORK = {"fit"}
# The worlds with the shortest inputs come first.
SMALL_WORLDS = [
    WORLDS["lattice"] | {"length": 6},
    WORLDS["taxi"] | {"size": 4, "length": 8},
    WORLDS["point_mass"],
    *WORLDS.values(),
]
# Any kind that has one of these parameters gets this value, or else its own least.
SMALL = dict.fromkeys(["n", "steps", "batch_size", "samples", "dev_items", "shots", "tasks"], 2)
SMALL |= dict.fromkeys(["probe_samples", "threshold_items", "columns", "walks", "shown"], 2)
SMALL |= {"dev_checks": 1, "checks": 1, "max_queries": 10}
SMALL_BY_KIND = DIAGNOSTICS | {"myhill_nerode": DIAGNOSTICS["myhill_nerode"] | {"max_length": 10}}


def small(group, kind, **changes):
    values = {"kind": kind} | SMALL_BY_KIND.get(kind, {})
    for name, field in KINDS[group][kind].model_fields.items():
        if name in SMALL and not isinstance(field.default, tuple):
            limits = [limit.ge for limit in field.metadata if hasattr(limit, "ge")]
            values[name] = max([SMALL[name], *limits])
    return values | changes


def chains(model, methods, diagnostic, worlds=SMALL_WORLDS):
    """Yields, for each world where they can run, specs that apply the methods one after another."""
    for world in worlds:
        models = [model, *[{"kind": "run", "id": "0" * 12}] * (len(methods) - 1)]
        values = {"world": world, "diagnostics": [small("diagnostics", diagnostic)]}
        try:
            specs = [
                RunSpec.model_validate(values | {"model": m, "method": method})
                for m, method in zip(models, methods, strict=True)
            ]
            Lineage(specs).check()
        except (UserError, ValidationError):
            continue
        yield specs


@pytest.fixture(scope="module")
def settings(model_folder, tmp_path_factory):
    hf.unload()
    yield Settings(
        home=tmp_path_factory.mktemp("lab"), model_folders=[model_folder], device=str(GPU)
    )
    hf.unload()


@pytest.fixture
def run(settings, tmp_path_factory, monkeypatch):
    """Runs a chain of specs on the pretend GPU, and returns the last one's workspace."""
    # These parts take most of the time, and use no network.
    monkeypatch.setattr(laws, "can_search", lambda: False)
    monkeypatch.setattr(experiment, "final_report", lambda *_: Report([], {}))
    # An untrained network never ends its reply.
    row = text_model._Row
    monkeypatch.setattr(text_model, "_Row", lambda given, _, sampling: row(given, 3, sampling))

    def run_chain(specs):
        ancestors = []
        with pretend_gpu() as mode:
            for spec in specs:
                workspace = MemoryWorkspace(tmp_path_factory.mktemp("run"))
                subjects.load_and_run(settings, spec, workspace, ancestors)
                ancestors.append((spec, workspace))
        assert mode.operations and workspace.facts["device"] == "Pretend GPU"
        return workspace

    return run_chain


def first_chain(model, methods):
    tests = ("next_token", "accuracy", *KINDS["diagnostics"])
    return next((specs for test in tests for specs in chains(model, methods, test)), None)


@pytest.mark.parametrize("method", sorted(set(KINDS["methods"]) - WITHOUT_A_NETWORK))
def test_a_method_runs(method, run):
    alone, after_lora = [small("methods", method)], [small("methods", m) for m in ("lora", method)]
    cases = [
        first_chain(LLAMA, alone) or first_chain(LLAMA, after_lora),
        first_chain(SCRATCH, alone),
    ]
    assert any(cases), "No tiny model can run it. Add a world that suits it, or small settings."
    for specs in filter(None, cases):
        run(specs)


@pytest.mark.parametrize("diagnostic", sorted(KINDS["diagnostics"]))
def test_a_diagnostic_runs(diagnostic, run):
    """It runs on each sort of network that can take it, in one world of each sort."""
    cases = {}
    for model, method in ((LLAMA, "zero_shot"), (SCRATCH, "pretrain")):
        for specs in chains(model, [small("methods", method)], diagnostic):
            cases.setdefault((method, isinstance(specs[0].world, TokenWorld)), specs)
    assert cases, "No tiny model can run it. Add a world that suits it, or small settings."
    for specs in cases.values():
        run(specs)


@pytest.mark.parametrize("architecture", get_args(Scratch.model_fields["architecture"].annotation))
def test_an_architecture_trains_and_branches(architecture, run):
    model = SCRATCH | {"architecture": architecture, "precision": "bfloat16"}
    run(next(chains(model, [small("methods", "pretrain")], "myhill_nerode")))


@pytest.mark.parametrize("change", [{"positions": "rotary"}, {"attention_window": 16}])
def test_another_attention_over_characters_trains_and_decodes(change, run):
    run(next(chains(SCRATCH | change, [small("methods", "finetune")], "accuracy")))


def test_a_checkpoint_with_native_tokens_trains(run):
    model = {"kind": "hf", "name": "gpt2", "tokens": "native", "start_token": 9}
    vocabulary = RunSpec(world=SMALL_WORLDS[0], model="oracle").world.vocabulary()
    model["vocabulary"] = [*vocabulary, *[None] * (512 - len(vocabulary))]
    run(next(chains(model, [small("methods", "pretrain")], "probe")))


@pytest.mark.parametrize("name", ["llama", "qwen", "mamba"])
def test_the_packed_path_trains_and_decodes(name, run, monkeypatch):
    model, passes = LLAMA | {"name": name}, Counter()
    for layout in (packing.Tree, packing.Extension):

        def counted(self, *args, build=layout.__init__, **kwargs):
            passes[type(self).__name__, torch.is_grad_enabled()] += 1
            build(self, *args, **kwargs)

        monkeypatch.setattr(layout, "__init__", counted)
    workspace = run(next(chains(model, [small("methods", "lora")], "accuracy")))
    assert workspace.facts["decoding"] == "greedy, packed"
    assert passes["Tree", True] and passes["Tree", False] and passes["Extension", False]


def test_a_fault_that_is_planted_in_packed_attention_fails_the_check(run, monkeypatch):
    attend = packing.Extension.attend
    monkeypatch.setattr(packing.Extension, "attend", lambda *args: attend(*args).cpu())
    with pytest.raises(MisplacedTensor):
        run(next(chains(LLAMA, ["zero_shot"], "accuracy")))


@pytest.mark.parametrize(
    "fault",
    [
        lambda there: there + torch.ones(2),
        lambda there: there[None].T.detach().numpy(),
        lambda there: np.asarray(there * 2),
        lambda there: torch.nn.Linear(2, 2)(there),
        lambda there: torch.nn.Linear(2, 2).to(GPU)(there.cpu()),
        lambda there: torch.ones(2)[there.long()],
        lambda there: there.index_select(0, torch.tensor([0])),
        lambda there: there.__setitem__([0, 1], torch.ones(2)),
        lambda there: torch.rand(2, device=there.device, generator=torch.Generator()),
    ],
)
def test_the_pretend_gpu_refuses_what_a_real_one_refuses(fault):
    with pretend_gpu():
        there = torch.ones(2, device=GPU)
        assert (there[torch.tensor([0])] * torch.tensor(2.0)).cpu().numpy() == 2
        with pytest.raises(MisplacedTensor):
            fault(there)
