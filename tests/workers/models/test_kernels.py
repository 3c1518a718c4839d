"""The compiled CPU kernels against torch, and what happens where they cannot be used."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers

from evaluation.protocols import LoraWeights
from tests.workers.models.test_training import EXAMPLES
from workers.models import devices
from workers.models.hf import fused, objective, random_models
from workers.models.hf.adapters import Adapter, fresh_adapter
from workers.models.hf.objective import summed_loss
from workers.models.inference import decoding
from workers.models.inference.forward import Reading
from workers.models.inference.packing import Cache, Extension, Tree
from workers.models.kernels import blocks, layers, library
from workers.models.kernels.products import CompiledProducts, OneDnnProducts

_SHAPE = {
    "vocab_size": random_models.VOCABULARY + 3, "hidden_size": 40, "intermediate_size": 72,
    "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16,
    "bos_token_id": None, "eos_token_id": 0, "initializer_range": 0.2,
}  # fmt: skip
FAMILIES = {
    "llama": lambda: transformers.LlamaConfig(**_SHAPE),
    "biased": lambda: transformers.LlamaConfig(**_SHAPE, attention_bias=True, mlp_bias=True),
    "mistral": lambda: transformers.MistralConfig(**_SHAPE),
    "qwen2": lambda: transformers.Qwen2Config(**_SHAPE),
    "qwen3": lambda: transformers.Qwen3Config(**_SHAPE),
    "gemma": lambda: transformers.Gemma3TextConfig(**_SHAPE, tie_word_embeddings=False),
    "neox": lambda: transformers.GPTNeoXConfig(**_SHAPE | {"hidden_size": 64}),
}


def builds():
    """Each build that this processor can run. The others are no tests here, and so no skips."""
    abilities = torch.cpu.get_capabilities()
    return [
        pytest.param((dtype, tuple(flags.values())), id=f"{dtype}-{list(flags)[-1]}")
        for dtype, choices in library._INSTRUCTION_SETS.items()
        for flags in choices
        if all(map(abilities.get, flags))
    ]


pytestmark = pytest.mark.skipif(not (builds() and shutil.which("gcc")), reason="needs x86 and gcc")


@pytest.fixture(params=builds())
def kernels(request):
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield library._load(*request.param)
    torch.set_num_threads(threads)


def assert_rounds_to(values, exact, roundings=1):
    """Allows for float32 sums, and for rounding the results to their precision."""
    allowed = (3e-6 + roundings * torch.finfo(values.dtype).eps / 2) * exact.abs().max().item()
    torch.testing.assert_close(values.double(), exact, rtol=0, atol=allowed)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(1, 1, 1), (3, 0, 5), (5, 7, 19), (13, 64, 130), (299, 33, 64), (8, 1601, 40)],
)
def test_products_of_any_shape_are_right_on_any_number_of_threads(rows, depth, columns, kernels):
    left, weight, bias, low_rank, up = (
        torch.randn(shape, dtype=kernels.dtype)
        for shape in ((rows, depth), (columns, depth), (columns,), (rows, 3), (columns, 3))
    )
    products, exact = CompiledProducts(kernels), left.double() @ weight.double().T
    outputs = products.linear(left, products.pack(weight), bias)
    assert_rounds_to(outputs, exact + bias)
    by_columns = left.T.contiguous().T, weight.T.contiguous()
    assert_rounds_to(products.matmul(*by_columns, 0.5), exact / 2)
    updated = products.linear(left, products.pack(weight), None, (low_rank, up.T))
    assert_rounds_to(updated, exact + low_rank.double() @ up.double().T)
    torch.set_num_threads(1)
    assert torch.equal(products.linear(left[-1:], products.pack(weight), bias), outputs[-1:])
    with pytest.raises(ValueError, match="cannot multiply"):
        products.matmul(F.pad(left, (0, 1)), weight.T)


def test_the_small_layers_and_their_gradients_are_right(kernels):
    first, second, gradient = torch.randn(3, 70, 3, 42, dtype=kernels.dtype) * 3
    first[0, 0, :2] = torch.tensor([-200, 200])
    weight, angles = torch.randn(42, dtype=kernels.dtype), torch.randn(70, 21).repeat(1, 2)
    cosines, sines = angles.cos().to(kernels.dtype), angles.sin().to(kernels.dtype)

    def rotated(x):
        return x * cosines[:, None] + torch.cat((-x[..., 21:], x[..., :21]), -1) * sines[:, None]

    for fast, plain, inputs in (
        (lambda x: layers.normalise(kernels, x, weight, 1, 0.1),
         lambda x: F.rms_norm(x, [42], 1 + weight.double(), 0.1), [second]),
        (lambda g, u: layers.swiglu(kernels, g, u), lambda g, u: F.silu(g) * u, [first, second]),
        (lambda x: layers.rotate(kernels, x, cosines, sines), rotated, [second]),
    ):  # fmt: skip
        results = []
        for step, dtype in ((fast, kernels.dtype), (plain, torch.float64)):
            leaves = [tensor.to(dtype, copy=True).requires_grad_() for tensor in inputs]
            outputs = step(*leaves)
            results.append([outputs, *torch.autograd.grad(outputs, leaves, gradient.to(dtype))])
        for values, exact in zip(*results, strict=True):
            assert_rounds_to(values, exact)


class Layer:
    def __init__(self, kernels=None):
        self.kernels = kernels


@pytest.mark.parametrize(
    ("trunk", "heads", "key_heads", "features"), [(0, 2, 2, 16), (16, 7, 1, 80), (71, 6, 2, 32)]
)
def test_attention_to_a_tree_and_its_extensions_and_gradients_is_right(
    trunk, heads, key_heads, features, kernels
):
    random = np.random.default_rng(trunk)
    sequences = [[9] * trunk + random.integers(2, size=n).tolist() for n in (1, 35, 4, 4, 20, 70)]
    sequences += [sequences[1][:-3], [9] * max(1, trunk)]
    sides = [(Layer(kernels), Cache(), kernels.dtype), (Layer(), Cache(), torch.float64)]
    parts = [heads, key_heads, key_heads]

    def check(make_layout):
        layouts = [make_layout(cache) for _, cache, _ in sides]
        # Slices of one matrix, as models with a joint projection have them.
        joint = torch.randn(len(layouts[0].tokens), heads + 2 * key_heads, features)
        joint = joint.to(kernels.dtype)
        with torch.inference_mode():
            fast, exact = (
                layout.attend(layer, *joint.to(dtype).split(parts, 1), 0.2, 0)
                for layout, (layer, _, dtype) in zip(layouts, sides, strict=True)
            )
        assert_rounds_to(fast, exact, roundings=2)

    check(lambda cache: Tree(sequences, cache))
    assert sides[0][1].kernels and not sides[1][1].kernels
    for batch in ([*sequences, [9] * trunk + [1] * 150], [[9] * (trunk + 140)]):
        tree, gradients = Tree(batch), []
        joint, given = (
            torch.randn(len(tree.tokens), count, features).to(kernels.dtype)
            for count in (heads + 2 * key_heads, heads)
        )
        for layer, _, dtype in sides:
            states = joint.to(dtype, copy=True).requires_grad_().split(parts, 1)
            outputs = tree.attend(layer, *states, 0.2, 0)
            gradients.append(torch.autograd.grad(outputs, states, given.to(dtype)))
        for fast, exact in zip(*gradients, strict=True):
            assert_rounds_to(fast, exact, roundings=2)

    lengths = np.array(list(map(len, sequences)))
    for _ in range(3):
        kept = random.integers(len(lengths), size=6)
        for _, cache, _ in sides:
            cache.keep_rows(kept.tolist())
        fed, lengths = random.permutation([0, 1, 1, 2, 5, 27]), lengths[kept]
        check(lambda cache: Extension([[0] * n for n in fed], lengths.tolist(), cache))  # noqa: B023
        lengths += random.integers(fed + 1)  # the rest are rejected drafts


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Models whose norms and biases are random too, since a kernel could ignore ones and zeros."""
    root = tmp_path_factory.mktemp("families")
    random_models.save_tokenizer(root / "tokenizer")
    for name, config in FAMILIES.items():
        torch.manual_seed(0)
        network = transformers.AutoModelForCausalLM.from_config(config())
        for weight in network.parameters():
            if weight.ndim == 1:
                weight.data += 0.3 * torch.randn_like(weight)
        network.save_pretrained(shutil.copytree(root / "tokenizer", root / name))
    return root


def replies(model):
    random = np.random.default_rng(0)
    prompts = [[5] * 18 + random.integers(4, 7, random.integers(1, 9)).tolist() for _ in range(6)]
    return [row.reply for row in model.decode(prompts, random.integers(1, 30, 6).tolist())]


@pytest.mark.parametrize("name", FAMILIES)
def test_a_model_decodes_and_learns_as_on_the_plain_path(name, folder, open_model, monkeypatch):
    monkeypatch.setattr(blocks, "_ROWS_PER_THREAD", 11)
    results = []
    for fast in (True, False):
        model = open_model(name, folder=folder, fast=fast)
        assert model.provenance()["cpu_kernels"] == ("compiled" if fast else "none")
        base, decoded = model.base, replies(model)
        weights = LoraWeights(3, 6, ())
        base.use(fresh_adapter(base.network, base.linear_layers, weights, base.source))
        trained = [weight for weight in base.network.parameters() if weight.requires_grad]
        torch.manual_seed(0)
        for weight in trained:
            weight.data.normal_(std=0.1)
        loss = summed_loss(base, model.format.encode_examples(EXAMPLES[:3]))
        gradient = torch.cat([part.flatten() for part in torch.autograd.grad(loss, trained)])
        trained_adapter = Adapter(base.attachment.config, base.attachment.tensors())
        results.append((decoded + replies(replace(model, adapter=trained_adapter)), gradient))
    (fast_replies, fast_gradient), (plain_replies, plain_gradient) = results
    assert fast_replies == plain_replies and len(set(map(tuple, plain_replies))) > 3
    assert (fast_gradient - plain_gradient).norm() < 1e-4 * plain_gradient.norm()


@pytest.mark.parametrize("name", ["biased", "qwen3"])
def test_in_bfloat16_the_kernels_are_as_near_float32_as_transformers_is(name, folder, open_model):
    tails = np.random.default_rng(0).integers(4, 200, (6, 30)).tolist()
    reading = Reading([[5] * 7 + tail for tail in tails], [range(37)] * 6)

    def logits(precision, fast):
        base = open_model(name, folder=folder, precision=precision, fast=fast).base
        assert not any(note.startswith("The compiled") and "trial" in note for note in base.notes)
        with torch.inference_mode():
            return base.read(reading).float()

    exact = logits("float32", fast=False)
    fast, plain = ((logits("bfloat16", fast) - exact).norm() for fast in (True, False))
    assert fast < 1.25 * plain


def test_each_kind_of_kernel_gives_way_to_the_next_and_says_why(folder, open_model, monkeypatch):
    expected = replies(open_model(folder=folder, fast=False))

    def check(kind, *reasons, **options):
        model = open_model(folder=folder, **options)
        assert model.provenance()["cpu_kernels"] == kind and replies(model) == expected
        assert [note.partition("because ")[2] for note in model.base.notes] == list(reasons)

    check("onednn", cpu_kernels="onednn")
    check("none", cpu_kernels="none")
    monkeypatch.setattr(fused, "swiglu", lambda _, gate, up: gate * up)
    check("onednn", "a trial gave other numbers.")
    monkeypatch.setattr(OneDnnProducts, "pack", lambda *_: torch.ops.mkldnn.renamed)
    monkeypatch.setattr(library, "_load", library._load.__wrapped__)
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "empty"))
    monkeypatch.setenv("PATH", "")
    missing = "'_OpNamespace' 'mkldnn' object has no attribute 'renamed'"
    check("none", "gcc is not installed.", f"a trial raised AttributeError: {missing}.")


@pytest.mark.parametrize("usable", [True, False])
def test_a_damaged_or_unusable_cache_is_passed_over(usable, tmp_path, monkeypatch):
    (tmp_path / "kernels.c").write_text("long panel_width(void) { return 7; }")
    monkeypatch.setattr(library, "_SOURCES", tmp_path)
    monkeypatch.setattr(library, "_load", library._load.__wrapped__)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ("cache" if usable else "kernels.c")))
    assert library.load_kernels(torch.float32).panel_width == 7
    if usable:
        [kept] = (tmp_path / "cache" / "worldlab").iterdir()
        (tmp_path / "other" / "worldlab").mkdir(parents=True)
        (tmp_path / "other" / "worldlab" / kept.name).write_text("damaged")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
        assert library.load_kernels(torch.float32).panel_width == 7
    (tmp_path / "kernels.c").write_text("#error no such processor")
    with pytest.raises(library.Unavailable, match="gcc failed: #error no such processor"):
        library.load_kernels(torch.float32)


@pytest.mark.parametrize("flaw", [None, "folder", "file", "owner"])
def test_a_library_that_another_user_could_have_changed_is_not_loaded(flaw, tmp_path, monkeypatch):
    source, cache = tmp_path / "kernels.c", tmp_path / "worldlab"
    source.write_text("long panel_width(void) { return 7; }")
    monkeypatch.setattr(library, "_SOURCES", tmp_path)
    monkeypatch.setattr(library, "_load", library._load.__wrapped__)
    monkeypatch.setattr(library, "Kernels", lambda path, _: path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    umask = os.umask(0)
    try:
        kept = library.load_kernels(torch.float32)
    finally:
        os.umask(umask)
    assert kept.parent == cache
    if flaw == "owner":
        if os.geteuid() == 0:  # whose files everyone trusts
            os.chown(cache, 1, -1)
        monkeypatch.setattr(os, "geteuid", lambda: cache.stat().st_uid + 1)
    elif flaw:
        {"folder": cache, "file": kept}[flaw].chmod(0o775)
    assert (library.load_kernels(torch.float32) == kept) == (flaw is None)


def test_without_a_folder_to_write_to_the_kernels_are_unavailable(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(library, "_load", library._load.__wrapped__)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    monkeypatch.setattr(library.tempfile, "tempdir", str(tmp_path / "file"))
    with pytest.raises(library.Unavailable, match="could not be loaded"):
        library.load_kernels(torch.float32)


@pytest.mark.parametrize("size", [7, 512, 1300])
def test_the_likeliest_token_is_the_first_of_the_largest(size):
    logits = torch.randint(300, (40, size), generator=torch.manual_seed(0)).float()
    logits[0, -1] = 1000
    assert decoding._likeliest(logits) == logits.argmax(-1).tolist()


def test_the_cross_entropy_in_parts_is_that_of_torch(monkeypatch):
    monkeypatch.setitem(objective._LOGITS_AT_ONCE, "cpu", 100)
    logits, targets = torch.randn(7, 30, requires_grad=True), torch.randint(30, (7,))
    parts = objective._cross_entropy(logits, targets)
    whole = F.cross_entropy(logits, targets, reduction="none")
    gradients = [torch.autograd.grad(loss, logits, torch.arange(7.0)) for loss in (parts, whole)]
    torch.testing.assert_close((parts, gradients[0]), (whole, gradients[1]))


def test_whole_blocks_are_fused_unless_one_of_their_modules_has_a_hook(
    folder, open_model, monkeypatch
):
    model, rows, calls = open_model(folder=folder), [], []

    def counted(kernels, hidden, *rest):
        rows.append(len(hidden))
        return blocks.after_attention(kernels, hidden, *rest)

    monkeypatch.setattr(fused, "after_attention", counted)
    [row] = model.decode([[5, 6, 7]], [1])
    assert rows == [3, 1]  # the last block only where it is read
    model.base.blocks[0].mlp.down_proj.register_forward_hook(lambda *_: calls.append(1))
    assert model.decode([[5, 6, 7]], [1])[0].reply == row.reply
    assert rows == [3, 1, 1] and calls == [1]


def test_paging_out_keeps_every_value(tmp_path):
    values = torch.arange(50_000.0)
    values.numpy().tofile(tmp_path / "values")
    mapped, changed = (torch.from_file(str(tmp_path / "values"), size=50_000) for _ in range(2))
    changed[20_000] = -1
    for tensor in (mapped, changed, values):
        before = tensor.clone()
        devices.page_out(tensor)
        assert torch.equal(tensor, before)


def test_only_an_adapter_with_the_same_files_is_shared_between_runs(folder, open_model, tmp_path):
    base = open_model(folder=folder).base
    config = fresh_adapter(
        base.network, base.linear_layers, LoraWeights(3, 6, ()), base.source
    ).config
    loaded = []
    for value, alpha in ((1.0, 6), (1.0, 6), (2.0, 6), (1.0, 7)):
        Adapter(replace(config, lora_alpha=alpha), {"a": torch.tensor([value])}).save(tmp_path)
        loaded.append(Adapter.load(tmp_path))
    assert [adapter is loaded[0] for adapter in loaded] == [True, True, False, False]
    assert [adapter.tensors["a"].item() for adapter in loaded] == [1, 1, 2, 1]
