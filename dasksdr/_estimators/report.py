"""An account of a fit as plain text: facts and tables, which print or display as HTML."""

from dataclasses import dataclass
from textwrap import fill
from typing import NamedTuple

from .html import page

WIDTH = 100


class Section(NamedTuple):
    """A table whose first column holds labels."""

    caption: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    marked: int | None = None  # the row that stands out

    def __str__(self) -> str:
        rows = [
            [f"{label} *" if i == self.marked else label, *cells]
            for i, (label, *cells) in enumerate(self.rows)
        ]
        first, *widths = (max(map(len, column)) for column in zip(self.header, *rows, strict=True))
        header, *body = (
            "  ".join([label.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
            for label, *cells in [self.header, *rows]
        )
        note = fill(self.note, WIDTH) if self.marked is None else f"* chosen. {self.note}"
        return "\n".join([self.caption, header, "-" * len(header), *body, note]).rstrip()


@dataclass(frozen=True, repr=False)
class Report:
    """What `report` returns. `print` gives it as text, and a notebook shows it as HTML.

    Attributes
    ----------
    facts : dict
        From the label of each line to its text.
    """

    title: str
    facts: dict[str, str]
    sections: list[Section]

    def __repr__(self) -> str:
        width = max(map(len, self.facts)) + 2
        facts = [
            fill(text, WIDTH, initial_indent=label.ljust(width), subsequent_indent=" " * width)
            for label, text in self.facts.items()
        ]
        return "\n\n".join([self.title, "\n".join(facts), *map(str, self.sections)])

    def to_html(self) -> str:
        """The report as one element, with inline styles."""
        return page(self)

    _repr_html_ = to_html
