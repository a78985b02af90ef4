"""LaTeX as MathML, which browsers typeset with no script. Only known tags and attributes get through."""

import html
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element
from markupsafe import Markup

from exact.report.cells import visible

LONGEST = 6000

_TAGS = {"mi", "mn", "mo", "mtext", "mspace", "mrow", "mstyle", "mfrac", "msqrt", "mroot", "mphantom"}
_TAGS |= {"msub", "msup", "msubsup", "munder", "mover", "munderover", "mtable", "mtr", "mtd"}
_ATTRIBUTES = {"accent", "fence", "form", "linethickness", "mathvariant", "stretchy", "width"}
_BREAKS = set("=≠<>≤≥≈+−⇒⟹⟺⇔←→")


def typeset(latex: str) -> Markup | None:
    """None where the plain text must serve: LaTeX that is empty, very long or not understood.

    Browsers do not break a formula, so it is cut into one element for each term, and those wrap like words.
    """
    if not 0 < len(latex) <= LONGEST:
        return None
    try:
        (row,) = convert_to_element(latex, display="block")
        pieces, previous = [""], None
        for child in row:
            if _is_break(child) and previous is not None and _text(previous) not in _BREAKS | set("([,"):
                child.set("form", "infix")
                pieces.append("")
            pieces[-1] += _write(child)
            previous = child
    except Exception:  # the converter's errors share no base class
        return None
    return Markup("<wbr>".join(f'<math displaystyle="true">{piece}</math>' for piece in pieces))


def _is_break(element: Element) -> bool:
    return element.tag == "mo" and _text(element) in _BREAKS


def _text(element: Element) -> str:
    """The converter leaves character references in its text."""
    return html.unescape(element.text or "")


def _write(element: Element) -> str:
    tag, text = element.tag if element.tag in _TAGS else "mrow", _text(element)
    if [child.tag for child in element] == ["mo", "mtable", "mo"] and _text(element[0]) in ("[", "("):
        # Brackets stretch only where a mathematics font is installed, so the style sheet draws them.
        return f'<mrow class="matrix">{_write(element[1])}</mrow>'
    if tag == "mi" and text.startswith("\\"):
        raise ValueError(f"unknown command {text}")
    if tag == "mo" and text.isalpha():  # a function's name, which an operator's spacing would pull apart
        tag = "mtext"
    attributes = "".join(f' {k}="{html.escape(v)}"' for k, v in element.items() if k in _ATTRIBUTES)
    shown = html.escape(visible(text.strip("\u2061\u2062\u200b")), quote=False)
    return f"<{tag}{attributes}>{shown}{''.join(map(_write, element))}</{tag}>"
