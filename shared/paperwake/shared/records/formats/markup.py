"""Converts HTML, JATS, MathML, entities and TeX to plain text."""

import html
import logging
import re
import unicodedata
from functools import cache, lru_cache
from html.entities import html5
from typing import Any

_INLINE_TAGS = (
    "a|b|i|u|em|strong|sub|sup|inf|sc|scp|tt|span|font|small|italic|bold|underline|monospace|ovl"
    "|ext-link|uri|xref|named-content|styled-content|inline-formula|alternatives|tex-math|tex"
    "|formula|math|semantics|annotation|mi|mo|mn|ms[a-z]+|mrow|mtext|mfrac|mover|munder|code"
)
_BLOCK_TAGS = (
    "p|br|hr|div|sec|title|h[1-6]|ul|ol|li|list|list-item|table|tr|td|th|abstract|blockquote"
)
# Match only known tag names with well-formed attributes, so that "a<b and c>d" is preserved.
_TAG = re.compile(
    rf"</?(?:(?:\w{{1,9}}:)?(?:(?P<block>{_BLOCK_TAGS})|{_INLINE_TAGS})|(?:jats|mml|ns\d|ce):[\w-]+)"
    r"""(?:\s+[\w:-]+=(?:"[^"<]*"|'[^'<]*'|[^\s"'<>]+))*+\s*/?>|<!\[CDATA\[|\]\]>""",
    re.IGNORECASE,
)
_MATHML_TEX_ALTERNATIVE = re.compile(
    r"<(?:\w{1,9}:)?(?:tex-math|annotation)\b[^<>]*>(?:<!\[CDATA\[)?[^<]*"
)
_TEX_PREAMBLE = re.compile(
    r"\\documentclass(?:(?!\\documentclass).){0,600}?\\begin\{document\}", re.S
)
_ENTITY = re.compile(r"&(?:#\d{1,7}|#[xX][\da-fA-F]{1,6}|[A-Za-z][A-Za-z\d]{1,30});")
# Pandoc's rule, which distinguishes "$x$" from "$5 to $9".
_MATH = (
    r"\$\$[^$]{1,500}\$\$|(?<!\\)\$(?:[^$\s][^$]{0,500}(?<![\s\\])|[^$\s]| [^$\d]{1,200} )\$(?!\d)"
)
_FORMULA = re.compile(rf"{_MATH}|\\\([^$]{{1,300}}?\\\)")
_UNESCAPED_SPECIAL = re.compile(rf"({_MATH}|\\.)|(?<![\w.])~|[%&#$]")
_SIMPLE_TEX_TOKEN = re.compile(r"\\([%&#$_{}])|[{}]|(?<=[\w.])(~)")
_MAX_TEX_LENGTH = 20_000


def strip_markup(text: str) -> str:
    """Return `text` without HTML, JATS or MathML markup, and with TeX formulas converted."""
    for _ in range(2):  # publishers often escape twice
        if "&" in text:
            text = _ENTITY.sub(_decode_entity, text)
    if "<" in text:
        if re.search(r"<(?:mml:)?math\b", text):
            text = _MATHML_TEX_ALTERNATIVE.sub("", text)
        text = _TAG.sub(lambda tag: " " if tag["block"] else "", text)
    if "\\documentclass" in text:
        text = _TEX_PREAMBLE.sub("", text).replace("\\end{document}", "")
    if "$" in text or "\\(" in text:
        text = _FORMULA.sub(_convert_formula, text)
    return unicodedata.normalize("NFC", " ".join(text.split()))


def convert_tex_to_text(text: str) -> str:
    """Convert TeX from BibTeX or arXiv, where %, & and $ are often left unescaped."""
    if len(text) <= _MAX_TEX_LENGTH and re.search(r"\\[^%&#$_{}]|\$", text):
        return _render_tex(_UNESCAPED_SPECIAL.sub(_escape_special, text))
    text = text.replace("---", "—").replace("--", "–").replace("``", "“").replace("''", "”")
    return _SIMPLE_TEX_TOKEN.sub(lambda match: " " if match[2] else match[1] or "", text)


def _decode_entity(entity: re.Match[str]) -> str:
    return html.unescape(entity[0]) if entity[0][1] == "#" else html5.get(entity[0][1:], entity[0])


def _escape_special(match: re.Match[str]) -> str:
    return match[1] or (r"\textasciitilde{}" if match[0] == "~" else "\\" + match[0])


def _convert_formula(match: re.Match[str]) -> str:
    is_tex = re.search(r"[\\^_{]", match[0]) or re.fullmatch(r"\$+[A-Za-z][^\s$]*\$+", match[0])
    return _render_tex(match[0]) if is_tex else match[0]


@lru_cache(maxsize=256)
def _render_tex(tex: str) -> str:
    try:
        return str(_get_tex_converter().latex_to_text(re.sub(r"(?<!\\)%", r"\\%", tex)))
    except Exception:  # pylatexenc raises many exception types on malformed TeX
        return re.sub(r"[{}$]", "", tex)


@cache
def _get_tex_converter() -> Any:
    from pylatexenc import latex2text

    logging.getLogger("pylatexenc").setLevel(logging.CRITICAL)
    macro_spec = latex2text.MacroTextSpec
    latex_context = latex2text.get_default_latex_context_db()
    replacements = {"LaTeX": "LaTeX", "TeX": "TeX", "textasciitilde": "~", "textless": "<"}
    replacements |= {"textgreater": ">", "textendash": "–", "textemdash": "—", "le": "≤", "ge": "≥"}
    font_macros = [
        "mathbb",
        "mathcal",
        "mathbf",
        "mathit",
        "mathsf",
        "mathfrak",
        "mathtt",
        "mathscr",
    ]
    macros = [
        macro_spec(name, simplify_repl=replacement) for name, replacement in replacements.items()
    ]
    macros += [
        macro_spec(name, discard=False)
        for name in (*font_macros, "texttt", "textsf", "mbox", "url")
    ]
    macros.append(macro_spec("href", simplify_repl=""))  # its arguments remain as ordinary groups
    latex_context.add_context_category("paperwake", macros=macros, prepend=True)
    return latex2text.LatexNodes2Text(latex_context=latex_context)
