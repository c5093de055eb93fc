"""A report as HTML. All of its text is escaped here.

Styles are inline and inherit the page's colours, so they suit any theme and leak into nothing.
"""

from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .report import Report, Section

_GREY = "rgba(128,128,128,.4)"
_PADDING = "padding:.15em .6em"


def page(report: "Report") -> str:
    facts = "".join(
        f'<div style="opacity:.7">{_text(label)}</div><div>{_text(text)}</div>'
        for label, text in report.facts.items()
    )
    # The classes stop MathJax from typesetting a name such as $x$.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="display:inline-block;max-width:100%;'
        f"box-sizing:border-box;overflow-x:auto;padding:.7em 1em;border:1px solid {_GREY};"
        'border-radius:6px;line-height:1.4">'
        f'<div style="font-family:monospace;font-weight:bold">{_text(report.title)}</div>'
        '<div style="display:grid;grid-template-columns:max-content 1fr;gap:0 1.5em;'
        f'margin:.5em 0 1em">{facts}</div>'
        '<div style="display:flex;flex-wrap:wrap;gap:1em 2.5em;align-items:flex-start">'
        f"{''.join(map(_table, report.sections))}</div></div>"
    )


def _table(section: "Section") -> str:
    def line(tag: str, cells: list[str], style: str) -> str:
        label, *numbers = map(_text, cells)
        first = f'<{tag} style="{_PADDING};text-align:left">{label}</{tag}>'
        rest = "".join(f'<{tag} style="{_PADDING}">{cell}</{tag}>' for cell in numbers)
        return f'<tr style="background:none;text-align:right;{style}">{first}{rest}</tr>'

    header = line("th", section.header, f"border-bottom:1px solid {_GREY}")
    body = "".join(
        line("td", row, "font-weight:bold" * (i == section.marked))
        for i, row in enumerate(section.rows)
    )
    # A note takes the width of its table, and does not add to it.
    note = (
        f'<div style="opacity:.7;font-size:.9em;width:0;min-width:100%">{_text(section.note)}</div>'
    )
    return (
        f'<div><div style="opacity:.7">{_text(section.caption)}</div>'
        '<table style="margin:0;border-collapse:collapse;color:inherit;white-space:nowrap;'
        "font-size:inherit;"
        f'font-variant-numeric:tabular-nums"><thead>{header}</thead><tbody>{body}</tbody></table>'
        f"{note if section.note else ''}</div>"
    )


def _text(text: str) -> str:
    """In ASCII, so that a file of it reads the same under any encoding."""
    return escape(text).encode("ascii", "xmlcharrefreplace").decode()
