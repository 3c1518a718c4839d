"""Writes a table as LaTeX that needs no package, fits the width of the text, and spans pages."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence

Row = Sequence[str]

_GREEK = {
    sign: (name.title() if sign.isupper() else name)
    for sign in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
    for name in [unicodedata.name(sign).split()[-1].lower().replace("lamda", "lambda")]
}
_MATH = _GREEK | {
    "→": "to", "←": "leftarrow", "↵": "hookleftarrow", "·": "cdot", "±": "pm", "×": "times",
    "÷": "div", "≤": "leq", "≥": "geq", "≈": "approx", "≠": "neq", "∞": "infty", "µ": "mu",
    "∝": "propto", "√": "surd",
}  # fmt: skip
_WORDS = {
    "\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "<": "textless",
    ">": "textgreater", "|": "textbar", "…": "dots", "ß": "ss", "æ": "ae", "Æ": "AE", "œ": "oe",
    "Œ": "OE", "ø": "o", "Ø": "O", "ł": "l", "Ł": "L", "“": "textquotedblleft",
    "”": "textquotedblright", "\u2018": "textquoteleft", "’": "textquoteright",
}  # fmt: skip
_SIGNS = (
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"\\{word}{{}}" for sign, word in _WORDS.items()}
    | {sign: f"$\\{word}$" for sign, word in _MATH.items()}
    | {sign: f"$^{digit}$" for digit, sign in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}
    | {sign: f"$_{digit}$" for digit, sign in enumerate("₀₁₂₃₄₅₆₇₈₉")}
    | {"–": "--", "—": "---", "−": "$-$", "⁻": "$^-$", "°": r"$^\circ$"}
    | {"[": "{[}", "*": "{*}", "`": r"\`{}", '"': r"\texttt{\char34}"}
)
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
_OTHER_CHARACTER = r"\worldlabchar"
"""Stands for a character that TeX's standard fonts lack. A document may define it beforehand."""
_NUMBER = re.compile(r"[\d.,e+−%(;)–]{1,16}")
_PLACEHOLDER_LENGTH = len("[U+1F600]") + 2  # its capitals are wide

# These sizes suit the narrowest usual page, that of the class `article`.
_LINE_CHARACTERS, _SMALL_LINE_CHARACTERS, _GAP_CHARACTERS = 68, 78, 2
_PAGE_LINES, _SMALL_PAGE_LINES = 40, 52
_MOST_VALUE_COLUMNS, _WIDEST_KEPT_WORD = 4, 13


def _character(sign: str) -> str:
    if sign in _SIGNS or " " <= sign <= "~":
        return _SIGNS.get(sign, sign)
    letter, *accents = list(unicodedata.normalize("NFD", sign))
    if letter.isascii() and letter.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        return f"\\{_ACCENTS[accents[0]]}{{{letter}}}"
    return f"{_OTHER_CHARACTER}{{{ord(sign):04X}}}"


def _escaped(text: str) -> str:
    # TeX would join two hyphens into a dash, and two apostrophes into a quotation mark.
    return "{}".join(
        "".join(map(_character, part)) for part in re.split(r"(?<=-)(?=-)|(?<=')(?=')", text)
    )


def _length(text: str) -> int:
    """Returns roughly how many characters wide the text is when it is set."""
    return sum(_PLACEHOLDER_LENGTH if _OTHER_CHARACTER in _character(s) else 1 for s in text)


def _pieces(word: str, width: float) -> Iterator[str]:
    """Cuts a word that may not fit its column, at its punctuation where that is enough."""
    fits = max(map(_length, word.split("–"))) <= width  # TeX may break a range at its dash
    for part in [word] if fits else re.findall(r"[^/_–-]*[/_–-]*", word):
        if fits or _length(part) <= width or _NUMBER.fullmatch(part):
            yield from filter(None, [part])
        else:
            step = 3 if _length(part) == len(part) else 1
            yield from (part[at : at + step] for at in range(0, len(part), step))


def _wrapped(cell: str, width: float) -> str:
    words = (r"\allowbreak{}".join(map(_escaped, _pieces(word, width))) for word in cell.split())
    return r"\raggedright " + " ".join(words).replace("n = ", "n~=~")


def _widths(rows: Sequence[Row]) -> list[float]:
    """Shares a line among the columns. Each gets its longest word, and more for long text."""
    columns = list(zip(*rows, strict=True))
    room = _SMALL_LINE_CHARACTERS - _GAP_CHARACTERS * len(columns)
    words = [
        max(_length(w) for cell in column for w in re.split("[ –]", cell)) for column in columns
    ]
    least = [min(length + 1, _WIDEST_KEPT_WORD) for length in words]
    if sum(least) >= room:
        return [room * length / sum(least) for length in least]
    wanted = [max(1, max(map(_length, c)) - n) for c, n in zip(columns, least, strict=True)]
    return [n + (room - sum(least)) * w / sum(wanted) for n, w in zip(least, wanted, strict=True)]


def _tabulars(columns: str, lines: Sequence[str], heights: Sequence[float]) -> Iterator[str]:
    """Yields tabulars that each fit a page and repeat the header, since none can span pages.

    `heights` are the lines' shares of a page.
    """
    header, pages, height = lines[0], [list[str]()], heights[0]
    for line, more in zip(lines[1:], heights[1:], strict=True):
        if height + more > 1 and pages[-1]:
            pages.append([])
            height = heights[0]
        pages[-1].append(line)
        height += more
    for page in pages:
        opening = rf"\begin{{tabular}}{{{columns}}}"
        yield "\n".join([opening, r"\hline", header, r"\hline", *page, r"\hline", r"\end{tabular}"])


def _narrow(rows: Sequence[Row], text_columns: int) -> Iterator[str]:
    lines = [" & ".join(map(_escaped, row)) + r" \\" for row in rows]
    return _tabulars(
        ("l" * text_columns).ljust(len(rows[0]), "r"), lines, [1 / _PAGE_LINES] * len(rows)
    )


def _wide(rows: Sequence[Row], text_columns: int) -> Iterator[str]:
    """Wraps the cells. Columns for which there is no room follow below, beside the same names."""
    count = len(rows[0]) - text_columns
    step = math.ceil(count / math.ceil(count / _MOST_VALUE_COLUMNS))
    for start in range(text_columns, len(rows[0]), step):
        part = [[*row[:text_columns], *row[start : start + step]] for row in rows]
        widths = _widths(part)
        shares = (math.floor(1000 * (w + _GAP_CHARACTERS) / _SMALL_LINE_CHARACTERS) for w in widths)
        columns = "".join(rf"p{{\dimexpr{s / 1000}\linewidth-2\tabcolsep}}" for s in shares)
        lines = [" & ".join(map(_wrapped, row, widths)) + r" \tabularnewline[2pt]" for row in part]
        heights = [  # Wrapped lines are not full.
            max(math.ceil(1.2 * _length(c) / w) + 0.2 for c, w in zip(row, widths, strict=True))
            / _SMALL_PAGE_LINES
            for row in part
        ]
        for tabular in _tabulars(columns, lines, heights):
            yield f"{{\\noindent\\footnotesize\\setlength{{\\tabcolsep}}{{3pt}}%\n{tabular}}}"


def table(grid: Sequence[Row], text_columns: int) -> str:
    """Returns a header and its rows as one `tabular`, or as several if one would not fit a page."""
    rows = [[unicodedata.normalize("NFC", " ".join(cell.split())) for cell in row] for row in grid]
    width = sum(max(map(_length, column)) + _GAP_CHARACTERS for column in zip(*rows, strict=True))
    tabulars = (_narrow if width <= _LINE_CHARACTERS else _wide)(rows, text_columns)
    text = "\n\n\\vspace{1em}\\noindent\n".join(tabulars) + "\n"
    definition = f"\\providecommand{{{_OTHER_CHARACTER}}}[1]{{[U+#1]}}%\n"
    return definition * (_OTHER_CHARACTER in text) + text
