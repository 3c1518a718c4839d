"""Rewrites LaTeX, Markdown and Unicode in one plain notation, without changing any value.

What is not understood keeps its backslash, so that a number beside it counts as part of a formula.
A general LaTeX converter will not do: pylatexenc drops JSON's braces and all that follows a `%`.
"""

# ruff: noqa: RUF001
import html
import re
import unicodedata

BOX = "☐"
"""A placeholder for the start of a LaTeX box or a tag that marks the answer."""

_BOXES = {"boxed", "fbox", "framebox"}
_STYLES = {
    "text", "textbf", "textit", "textrm", "texttt", "textnormal", "mbox", "mathrm", "mathbf",
    "mathit", "mathsf", "mathtt", "bm", "boldsymbol", "operatorname", "emph", "underline", "vec",
    "num", "si", "unit", "SI", "qty",
}  # fmt: skip
_SYMBOLS = {
    "times": "×", "cdot": "·", "cdotp": "·", "approx": "≈", "simeq": "≈", "sim": "≈", "pm": "±",
    "to": "→", "rightarrow": "→", "Rightarrow": "⇒", "implies": "⇒", "therefore": "⇒", "mu": "µ",
    "langle": "(", "rangle": ")", "lbrace": "{", "rbrace": "}", "quad": " ", "qquad": " ",
    "left": "", "right": "", "big": "", "Big": "", "displaystyle": "", "rm": "", "bf": "",
    ",": "\u2009", ";": "\u2009", ":": "\u2009", " ": "\u2009", "!": "", "\\": "\n",
    "(": "", ")": "", "[": "", "]": "", "$": "",
    "{": "{", "}": "}", "%": "%", "_": "_", '"': '"',
}  # fmt: skip
_CHARACTERS = str.maketrans(
    dict.fromkeys("−–‐‑‒﹣－˗➖", "-")
    | dict.fromkeys("“”„", '"')
    | dict.fromkeys("‘’", "'")
    | dict.fromkeys("⋅∙", "·")
    | dict.fromkeys("\u00a0\u2007\u200a\u202f", "\u2009")
    | dict.fromkeys("\u200b\u200c\u200d\u200e\u200f\u2060\ufeff\r", "")
    | {"。": ". ", "٫": ".", "⟨": "(", "⟩": ")", "∗": "*", "✕": "×", "μ": "µ", BOX: " "}
)
_WIDE = re.compile("[！-～𝐀-𝟿]")
_SUPERSCRIPT = re.compile("[⁻⁺⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_SUPERSCRIPT_DIGITS = str.maketrans("⁻⁺⁰¹²³⁴⁵⁶⁷⁸⁹", "-+0123456789")
_ENTITY = re.compile(r"&#?\w{2,8};")
_LATEX = re.compile(r"\\([a-zA-Z]+)( ?\{)?|\\(.)|([_^]?\{)|\}")
_MATRIX = re.compile(r"\\begin\{[pb]?matrix\}((?:[^\\]|\\(?!end|begin)){1,400})\\end\{\w+\}")
_DECIMAL = r"[-+]?\d{1,30}(?:\.\d{1,30})?"
_FRACTION = re.compile(rf"(?<![\d)])(?<!\d )(-?)\\[dt]?frac\(({_DECIMAL})\)\(({_DECIMAL})\)(?!\^)")
_BEFORE_LATEX = [
    (r"(?i)<(?:final_)?answer>|<\|begin_of_box\|>|^#### (?=[-\d.,]+\s*\Z)", BOX),
    (r"(?i)<sup>", "^"),
    (r"(?i)</(?:final_)?answer>|</sup>|</?(?:b|i|em|strong|code|p)>", ""),
    (r"\\(?:begin|end)\{(?:al|eq)\w+\*?\}", ""),
    (r"(?<=\d)\{,\}(?=\d{3}(?!\d))", ","),
    (r"(?<=\d)\{[,.]\}(?=\d)", "."),
    (r"(?<!`)`{3,}(?:[a-zA-Z]+5?)?", "\n"),
    (r"(?<=\d)\*\*(?=[-(]?\d)| \*\* (?=[-(]?\d)", "^"),
    (r"(?<=\d)[$`]+(?=\d)", " "),
    (r"\*\*|__|`|(?<!\\)\$|&(?= ?[=\\])", ""),
    (r"(?<![\w)])([*_])(?=\S)([^*_\n]{1,80})(?<=\S)\1(?![\w(])", r"\2"),
]  # fmt: skip
_AFTER_LATEX = [
    (r"~(?<=[\w.]~)", "\u2009"),
    (r"(?<=\d)[\u2009'](?=\d{3}(?!\d))|(?<=\.\d{3})\u2009(?=\d)", ""),
    (r"[ \t\u2009]+", " "),
    (r"\\[dt]?frac\(([a-zA-Z][a-zA-Z ·^\d]{0,20})\)\(((?:s|h)(?:\^\d)?)\)", r"\1/\2"),
    (r"(?i)(?<!\d )\b(?:minus|negative) (?=\.?\d)", "-"),
    (rf"(?<=[=≈{BOX}])( ?[-+]) (?=\.?\d)", r"\1"),
    # A tuple of numbers is a vector, unless it holds the arguments of a function.
    (r"(?<![\w)])\(( ?[-+.\d][^(),\n]{0,40}(?:, ?[-+.\d][^(),\n]{0,40}){1,20})\)", r"[\1]"),
]
_REWRITES_BEFORE, _REWRITES_AFTER = (
    [(re.compile(pattern, re.MULTILINE), replacement) for pattern, replacement in rewrites]
    for rewrites in (_BEFORE_LATEX, _AFTER_LATEX)
)


def plain(text: str) -> str:
    """Returns the text with its LaTeX, Markdown and Unicode rewritten in plain notation."""
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text).translate(_CHARACTERS)
    text = _WIDE.sub(lambda letter: unicodedata.normalize("NFKC", letter[0]), text)
    text = _SUPERSCRIPT.sub(lambda power: "^" + power[0].translate(_SUPERSCRIPT_DIGITS), text)
    text = _MATRIX.sub(lambda matrix: "[" + re.sub(r"\\\\|&", ",", matrix[1]) + "]", text)
    for pattern, replacement in _REWRITES_BEFORE:
        text = pattern.sub(replacement, text)
    text = _FRACTION.sub(_quotient, _without_latex(text))
    for pattern, replacement in _REWRITES_AFTER:
        text = pattern.sub(replacement, text)
    return text


def _quotient(fraction: re.Match[str]) -> str:
    sign, numerator, denominator = fraction.groups()
    if not float(denominator):
        return fraction[0]
    return repr(float(numerator) / float(denominator) * (-1 if sign else 1))


def _without_latex(text: str) -> str:
    """Rewrites LaTeX commands and their braces. Other braces are kept, as they may be JSON."""
    closers: list[str] = []
    next_argument = (-1, "")  # Where a command's next argument would begin, and how the last ended.

    def rewrite(token: re.Match[str]) -> str:
        nonlocal next_argument
        command, has_argument, escaped, opener = token.groups()
        if escaped:
            return _SYMBOLS.get(escaped, token[0])
        if command in _SYMBOLS:
            closers.extend("}" if has_argument else "")
            return _SYMBOLS[command] + (has_argument or "")
        if command and not has_argument:
            return token[0]
        if command in _BOXES or command in _STYLES:
            closers.append("")
            return BOX if command in _BOXES else ""
        if command or opener == "^{":
            closers.append(")")
            return f"\\{command}(" if command else "^("
        if opener == "_{":
            closers.append("")
            return "_"
        if opener:
            closers.append(next_argument[1] if next_argument[0] == token.start() else "}")
            return {"}": "{", ")": "(", "": " "}[closers[-1]]
        closer = closers.pop() if closers else "}"
        next_argument = (token.end(), closer)
        return closer

    return _LATEX.sub(rewrite, text)
