"""LaTeX tables, compiled by a real TeX engine."""

import re
import shutil
import subprocess

import pytest

from app import latex

CELL = "92.2% (88–95.4%; n = 1,700; 3 seeds)"
NAMES = [
    "HuggingFaceTB/SmolLM2-135M-Instruct · tiny",
    r"[a] *b & 5% $x #1 _y {z} \input{a} ~ ^ <sim> | --flag ''q'' \"r\" !`",
    "3 ± 1 × 10⁻² m² ≤ κ → Δ “quoted” … − — °",
    "Müller Ångström Erdős Dvořák façade straße e\u0301",
    "模型 🙂 Ж ą \x07",
    "x" * 80,
]
HEADER = ["Accuracy", "Method"]


def unwrapped(text):
    """Returns a table's source without what only steers its line breaks."""
    return re.sub(r"\\raggedright |\\allowbreak\{\}", "", text).replace("~", " ")


def grid(columns, rows):
    lines = [[NAMES[at % len(NAMES)], f"LoRA (rank {at})", *[CELL] * columns] for at in range(rows)]
    return [HEADER + [f"Split {at}" for at in range(columns)], *lines]


def test_a_table_that_fits_is_one_plain_tabular():
    assert latex.table([["Loss", "Method", "id"], ["é--²中", "A_b", "1–2"]], 2).splitlines() == [
        r"\providecommand{\worldlabchar}[1]{[U+#1]}%",
        r"\begin{tabular}{llr}",
        r"\hline",
        r"Loss & Method & id \\",
        r"\hline",
        r"\'{e}-{}-$^2$\worldlabchar{4E2D} & A\_b & 1--2 \\",
        r"\hline",
        r"\end{tabular}",
    ]


def test_a_split_table_keeps_every_cell():
    text = latex.table(grid(9, 40), 2)
    assert len(re.findall(r"92\.2\\%", text)) == 9 * 40
    assert all(f"Split {at} " in text for at in range(9)) and text.count("(rank 39)") == 3


def test_tables_compile_and_stay_on_their_pages(tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    every_sign = [
        chr(code) for code in (*range(0x250), *range(0x370, 0x400), *range(0x2000, 0x2270))
    ]
    signs = [["".join(every_sign[at : at + 3]), "a", "1"] for at in range(0, len(every_sign), 3)]
    study = [["World", "Model", "Method", "Metric", "Split", "Value"]]
    study += [
        ["Point masses · simple", name, "Zero-shot", "Accuracy", "id", CELL] for name in NAMES
    ]
    floated = [latex.table(grid(2, 6), 2), latex.table(study, 5), latex.table(study[:1], 5)]
    inline = [latex.table(grid(9, 40), 2), latex.table([["a", "b", "c"], *signs], 2)]
    body = [rf"\begin{{table}}\centering {table}\caption{{A}}\end{{table}}" for table in floated]
    document = [r"\documentclass{article}\begin{document}", *body, *inline, r"\end{document}"]
    (tmp_path / "paper.tex").write_text("\n\n".join(document), "ascii")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-draftmode", "paper.tex"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120, check=False)
    log = (tmp_path / "paper.log").read_text("latin-1")
    assert ended.returncode == 0, log[-2000:]
    assert re.findall(r"Overfull.*\n.*|Missing character.*|Float too large.*", log) == []
