from pathlib import Path

import pytest
from pydantic import create_model

from app.pages.launching.filling import cloned
from app.pages.launching.launch_form import LaunchForm
from app.spec_files import with_uploads
from evaluation.lineage import Lineage
from evaluation.registry import KINDS
from evaluation.specs import Grid, RunSpec
from evaluation.stored_specs import runnable_spec
from simulators.kinds import UserError

HF, EARLIER = {"kind": "hf", "name": "a/b"}, {"kind": "run", "id": "x"}


def run(model="scratch", method="zero_shot", world="point_mass", **others):
    return RunSpec(world=world, model=model, method=method, **others)


@pytest.mark.parametrize(
    ("world", "method", "diagnostic"),
    [
        ("point_mass", "pretrain", "next_position"),
        ("point_mass", "zero_shot", "next_position"),
        ("seating", "pretrain", "next_token"),
    ],
)
def test_a_network_that_trains_on_no_text_keeps_its_defaults(world, method, diagnostic):
    spec = run(method=method, world=world)
    Lineage([spec]).check()
    assert spec.model.brief() == {"kind": "scratch"} and spec.method.brief() == {"kind": method}
    assert spec.diagnostics[0].kind == diagnostic


def test_an_adapter_keeps_its_defaults_and_label():
    method = run(HF, "stepwise").method
    assert (method.steps, method.weights, method.label()) == (600, "lora", "Stepwise")
    assert "weights" not in method.keyed_values()
    assert run(HF, "finetune").method.learning_rate < method.learning_rate


@pytest.mark.parametrize("world", ["point_mass", "weights", "seating", "orbits", "lever"])
def test_a_network_reads_characters_in_every_question_world(world):
    spec = run(method="finetune", world=world)
    Lineage([spec]).check()
    assert (spec.model.reads, spec.diagnostics[0].kind) == (
        "characters",
        run(HF, world=world).diagnostics[0].kind,
    )


def test_written_values_survive_even_where_they_equal_the_usual_default():
    method, model = {"kind": "stepwise", "steps": 600}, {"kind": "scratch", "positions": "learned"}
    grid = Grid(
        world="point_mass",
        models=["scratch", model],
        methods=["stepwise", method],
        sweep={"method.dev_checks": [2]},
    )
    runs, usual = grid.runs(), run(method="stepwise")
    assert usual.method.steps != 600 and usual.model.positions != "learned"
    assert {(r.method.steps, r.model.positions) for r in runs} == {
        (steps, positions)
        for steps in (600, usual.method.steps)
        for positions in ("learned", usual.model.positions)
    }
    assert with_uploads(grid, Path(), str).runs() == runs
    for values in (grid.brief(), grid.model_dump(mode="json")):
        assert Grid.model_validate(values).runs() == runs
    for spec in (usual, run(model, method)):
        assert RunSpec.model_validate(spec.brief()) == spec
        assert runnable_spec(spec.model_dump(mode="json")) == spec
        assert LaunchForm(cloned(spec), {}).spec().keyed_values() == spec.keyed_values()


def test_a_later_run_gets_the_defaults_of_its_first_model():
    later = with_uploads(run(EARLIER, "stepwise"), Path(), str)
    lineage = Lineage([run(method="finetune"), later])
    lineage.check()
    assert lineage.specs[1].method == run(method="stepwise").method
    assert lineage.column() == "Fine-tune → Stepwise (all weights)"
    assert Lineage([run(HF, "finetune"), later]).specs[1].method == run(HF, "stepwise").method


def test_the_brief_spec_of_a_later_run_keeps_a_value_that_equals_an_adapters_default():
    first, later = run(method="finetune"), run(EARLIER, {"kind": "stepwise", "batch_size": 8})
    methods = [Lineage([first, spec]).methods[1] for spec in (later, RunSpec(**later.brief()))]
    assert methods[0] == methods[1] and methods[0].batch_size == 8


@pytest.mark.parametrize(
    ("group", "key"),
    [("methods", "finetune"), ("worlds", "hmm")]
    + [("diagnostics", key) for key in ("arithmetic", "belief", "intervention")],
)
def test_a_parameter_that_a_kind_gains_later_changes_no_key(group, key):
    kind = KINDS[group][key]
    grown = create_model("Grown", __base__=kind, later=(int, 0))
    assert grown().keyed_values() == kind().keyed_values()


def test_a_refreshed_form_leaves_every_method_unticked_if_the_user_did():
    form = LaunchForm({"world": "point_mass", "model.0": "scratch", "ticks": "on"}, {})
    assert form.methods_reshape and not any(method.chosen for method in form.methods)


def test_the_form_shows_the_defaults_that_will_apply():
    def shown(**values):
        form = LaunchForm({"world": "point_mass", "model.0": "scratch"} | values, {})
        choices = [*form.models.values(), *form.methods]
        possible = {d.kind.key() for d in form.diagnostics if not d.missing}
        return {f.name: f.default for choice in choices for f in choice.fields}, possible

    spec = run(method="stepwise")
    defaults, possible = shown(**{"method.stepwise": "on"})
    assert defaults["method.stepwise.steps"] == str(spec.method.steps)
    assert defaults["model.0.scratch.positions"] == spec.model.positions
    assert "accuracy" in possible and "next_position" not in possible
    defaults, possible = shown(**{"method.pretrain": "on", "model.1": "hf"})
    assert defaults["method.stepwise.weights"] == "all or lora"
    assert defaults["model.0.scratch.positions"] == "learned"


@pytest.mark.parametrize(
    ("specs", "reason"),
    [
        ([run(method="lora")], "method.kind: LoRA adapts a pretrained model"),
        ([run(method={"kind": "stepwise", "weights": "lora"})], "method.weights: LoRA adapts"),
        ([run(method={"kind": "stepwise", "rank": 4})], "method.rank: it applies only with"),
        ([run(method="finetune", world="lattice")], "needs a model that can be fine-tuned"),
        ([run({"kind": "scratch", "reads": "characters"})], "model.reads: a network reads"),
        ([run({"kind": "scratch", "bins": 9}, "finetune")], "model.bins: it applies only"),
        ([run(HF, {"kind": "lora", "samples": 200_001})], "method.samples: only a network from"),
        ([run(method={"kind": "selective", "samples": 200_001})], "method.samples: the model"),
        ([run(diagnostics="accuracy")], "Accuracy needs a model that answers"),
        ([run(method="finetune", diagnostics="next_position")], "a model that reads coordinates"),
        ([run(method="finetune", world="seating", diagnostics="probe")], "Probe needs"),
        ([run(method="pretrain"), run(EARLIER, "finetune")], "a model that can be fine-tuned"),
        ([run(method="finetune"), run(EARLIER, world="lattice")], "a world that poses questions"),
        (
            [run(method="finetune"), run(EARLIER | {"max_new_tokens": 9})],
            "model.max_new_tokens: a network from scratch",
        ),
        ([run(HF | {"quantization": "4bit"}, "finetune")], "4-bit weights cannot be trained"),
        ([run(HF, {"kind": "lora", "optimiser": "muon"})], "method.optimiser: muon applies"),
        (
            [run(HF, {"kind": "stepwise", "weights": "all"}), run(EARLIER, "probe_guided")],
            "that run trained all weights",
        ),
    ],
)
def test_what_cannot_work_is_refused(specs, reason):
    with pytest.raises(UserError, match=reason):
        Lineage(specs).check()
