"""Edits of activations, against plain torch hooks on one sequence at a time."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from evaluation.activations import ActivationEdit
from evaluation.models.scratch import Scratch
from simulators.kinds import UserError
from simulators.point_mass.world import PointMass
from simulators.prefix_sets import PrefixSet
from tests.workers.models.test_sequence_models import scratch
from workers.models.scratch.position_model import PositionNetwork

# The first two are the same, so a packed batch would share the position that they edit differently.
SEQUENCES = [(0, 1, 1, 0, 1), (0, 1, 1, 0, 1), (0, 1, 0, 0, 1, 1, 0)]
PREFIXES = PrefixSet(SEQUENCES, [[2, 5], [2, 5], [4, 7]])
EDITED = [2, 2, 3]


def random_edit(layers, width, **settings):
    random = np.random.default_rng(0)
    values = {layer: random.normal(size=(3, width)).astype(np.float32) for layer in layers}
    return ActivationEdit(EDITED, values, **settings)


def hooked(modules, edit, row, position, run):
    """Calls `run` while plain hooks apply one row of the edit."""
    handles = []
    for layer, values in edit.values.items():

        def hook(_, *given, vector=torch.tensor(values[row])):  # noqa: B008
            hidden = given[-1][0] if isinstance(given[-1], tuple) else given[-1]
            hidden[0, position] = vector + (0 if edit.replaces else hidden[0, position])

        register = (
            "register_forward_pre_hook" if edit.site == "neurons" else "register_forward_hook"
        )
        handles.append(getattr(modules[layer], register)(hook))
    with torch.no_grad():
        result = run()
    for handle in handles:
        handle.remove()
    return result


def assert_a_zero_edit_changes_nothing(model, edit, prefixes=PREFIXES):
    zeros = {layer: 0 * values for layer, values in edit.values.items()}
    for site in (edit.site, "logits"):
        unchanged = model.activations(prefixes, site, replace(edit, values=zeros, replaces=False))
        np.testing.assert_allclose(unchanged, model.activations(prefixes, site), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "fast", "site", "replaces"),
    [
        ("llama", True, "residual", False),
        ("llama", False, "residual", True),
        ("llama", True, "neurons", True),
        ("mamba", True, "residual", False),
    ],
)
def test_a_language_model_s_edit_is_that_of_a_plain_hook(name, fast, site, replaces, open_model):
    text, plain = open_model(name, fast=fast), open_model(name, fast=False).base
    assert text.base.packed == fast
    model = text.as_sequence_model(("0", "1", "end of it"))
    edit = random_edit([0], 32 if site == "residual" else 128, site=site, replaces=replaces)
    modules = plain.blocks if site == "residual" else [b.mlp.down_proj for b in plain.blocks]

    def log_probability(row, prefix, code):
        ids = model.opening + model._pieces(prefix)
        position = len(model.opening + model._pieces(prefix[: EDITED[row]])) - 1
        inputs = torch.tensor([[*ids, *code]])
        logits = hooked(modules, edit, row, position, lambda: plain.network(inputs).logits[0])
        return logits[len(ids) - 1 :].log_softmax(-1)[range(len(code)), code].sum().item()

    expected = [
        [log_probability(row, SEQUENCES[row][:length], code) for code in model.codes]
        for row, lengths in enumerate(PREFIXES.lengths)
        for length in lengths
    ]
    [logits] = model.activations(PREFIXES, "logits", edit)
    np.testing.assert_allclose(logits, expected, atol=2e-3)
    assert (abs(logits - model.activations(PREFIXES, "logits")[0]).max(axis=1) > 1e-5).all()
    if replaces:
        np.testing.assert_array_equal(
            model.activations(PREFIXES, site, edit)[0, [0, 2]], edit.values[0][:2]
        )
    assert_a_zero_edit_changes_nothing(model, edit)


def test_a_prompt_is_edited_at_the_token_that_holds_a_character(open_model):
    model, plain = open_model(), open_model(fast=False).base
    prompts = ["m = 3 kg. Where?", "m = 3 kg. Where?", "A mass of 5 kg. When?"]
    edit = replace(random_edit([0], 32), lengths=[5, 5, 11])
    [logits] = model.activations(PrefixSet.whole(prompts), "logits", edit)
    for row, (prompt, digit) in enumerate(zip(prompts, "335", strict=True)):
        [ids] = model.format.encode_prompts([model.format.render(prompt)])
        [position] = [at for at, id_ in enumerate(ids) if digit in plain.tokenizer.decode([id_])]
        inputs = torch.tensor([ids])
        outputs = hooked(plain.blocks, edit, row, position, lambda x=inputs: plain.network(x))
        np.testing.assert_allclose(logits[row], outputs.logits[0, -1], atol=1e-3)
    assert_a_zero_edit_changes_nothing(model, edit, PrefixSet.whole(prompts))


@pytest.mark.parametrize("replaces", [False, True])
@pytest.mark.parametrize("architecture", ["transformer", "mamba", "mamba2"])
def test_a_scratch_network_s_edit_is_that_of_a_plain_hook(architecture, replaces):
    model = scratch(
        architecture=architecture, **{"positions": "rotary"} if architecture[0] == "t" else {}
    )
    body, edit = model.network.body, random_edit([0, 1], 64, replaces=replaces)
    modules = [body.layers[0], body.final_layer_norm if architecture[0] == "t" else body.norm_f]
    expected = []
    for row, lengths in enumerate(PREFIXES.lengths):
        ids = torch.tensor([model._with_start_marker(SEQUENCES[row])])
        outputs = hooked(modules, edit, row, EDITED[row], lambda x=ids: body(x, use_cache=False))
        expected += model.network.head(outputs.last_hidden_state[0, lengths]).tolist()
    [logits] = model.activations(PREFIXES, "logits", edit)
    np.testing.assert_allclose(logits, expected, atol=1e-4)
    assert (abs(logits - model.activations(PREFIXES, "logits")[0]).max(axis=1) > 1e-5).all()
    assert_a_zero_edit_changes_nothing(model, edit)


@pytest.mark.parametrize("architecture", ["transformer", "mamba", "mamba2"])
def test_a_scratch_network_s_first_layer_is_the_output_of_its_first_block(architecture):
    model, outputs = scratch(architecture=architecture, positions="none"), []
    read = model.activations(PrefixSet.whole(SEQUENCES[:1]))
    model.network.body.layers[0].register_forward_hook(lambda *given: outputs.append(given[-1]))
    model.network.body(torch.tensor([model._with_start_marker(SEQUENCES[0])]), use_cache=False)
    np.testing.assert_allclose(read[0, 0], outputs[0][0, -1].detach(), atol=1e-5)


@pytest.mark.parametrize("architecture", ["mamba", "mamba2"])
def test_mamba_given_another_prefix_s_state_goes_on_from_that_prefix(architecture):
    """The edited position itself is not read, because its token still bypasses the state."""
    model, donors = scratch(architecture=architecture), [(1, 1, 1), (0,), (1, 0, 0, 0)]
    states = model.activations(PrefixSet.whole(donors), "state")
    edit = ActivationEdit(EDITED, dict(enumerate(states)), "state", replaces=True)
    [logits] = model.activations(PrefixSet(SEQUENCES, [[3], [4], [5]]), "logits", edit)
    spliced = [donors[row] + SEQUENCES[row][EDITED[row] : row + 3] for row in range(3)]
    np.testing.assert_allclose(
        logits, model.activations(PrefixSet.whole(spliced), "logits")[0], atol=1e-4
    )
    assert_a_zero_edit_changes_nothing(model, edit)


@pytest.mark.parametrize("architecture", ["rnn", "lstm"])
def test_a_recurrent_network_given_another_prefix_s_state_goes_on_from_that_prefix(architecture):
    model, donors = scratch(architecture=architecture), [(1, 1, 1), (0,), (1, 0, 0, 0)]
    states = model.activations(PrefixSet.whole(donors), "state")
    assert states.shape == (2, 3, 128 if architecture == "lstm" else 64)
    edit = ActivationEdit(EDITED, dict(enumerate(states)), "state", replaces=True)
    logits = torch.tensor(model.activations(PREFIXES, "logits", edit)[0])
    spliced = [
        donors[row] + SEQUENCES[row][EDITED[row] : length]
        for row, lengths in enumerate(PREFIXES.lengths)
        for length in lengths
    ]
    np.testing.assert_allclose(logits.softmax(-1), model.follow(spliced).probabilities, atol=1e-6)
    assert_a_zero_edit_changes_nothing(model, edit)


def test_a_network_that_reads_positions_is_edited_at_the_same_place_as_it_is_read():
    world, edit = PointMass(), random_edit([0], 64, replaces=True)
    model = PositionNetwork.open(Scratch(size="tiny"), world, 0, "cpu", lambda: None)
    prefixes = PrefixSet(world.sequences("id", 3), [[length] for length in EDITED])
    np.testing.assert_array_equal(model.activations(prefixes, edit=edit)[0], edit.values[0])


@pytest.mark.parametrize(
    ("architecture", "edit", "message"),
    [
        ("lstm", random_edit([0], 64), "Use the site state"),
        ("transformer", random_edit([0], 64, site="state"), "no site state"),
        ("rnn", random_edit([2], 64), "layers are 0 to 1"),
        ("rnn", random_edit([0], 3), "needs 64 features"),
        ("rnn", random_edit([0], 64, site="logits"), "read but not edited"),
        ("rnn", replace(random_edit([0], 64), lengths=[2, 3, 3]), "hold the edited position"),
        ("rnn", replace(random_edit([0], 64), lengths=[2]), "each of 3 inputs"),
    ],
)
def test_an_edit_that_cannot_work_is_refused(architecture, edit, message):
    with pytest.raises(UserError, match=message):
        scratch(architecture=architecture).activations(PREFIXES, "logits", edit)
