"""Refuse text that only looks like a factor: numbers, dates, identifiers and misspelt levels."""

import re
from collections import Counter
from numbers import Number

from ..._data.inputs.levels import Levels
from ..._data.inputs.values import DATES_REMEDY

MAX_LEVELS = 10_000
# Up to this many levels can be a list of choices, however few the rows or like numbers the labels.
_FEW = 20

_DIGITS = r"[-+−]?[$€£¥]?\s*[-+−]?(\d[\d\s.,'’_]*|[.,]\d+)([eE][-+]?\d+)?"
_NUMBER = re.compile(rf"\(?{_DIGITS}\s*[%$€£¥]?\)?")
_BAND = re.compile(r"[<>≤≥]=? ?\d+|\d+ ?\+|\d+ ?[-–] ?\d+|\d+ or \w+")
_WITH_UNIT = re.compile(rf"{_DIGITS}\s*(?P<unit>[^\d\s]+)")
_DAY = r"\d{4}[-/]\d\d?([-/]\d\d?)|\d\d?[-/.](\d\d?|[A-Za-z]{3})[-/.]\d\d(\d\d)?"
_WRITTEN_DAY = r"[A-Za-z]{3,9}\.? \d\d?,? \d{4}|\d\d? [A-Za-z]{3,9}\.? \d{4}"
_DATE = re.compile(rf"({_DAY}|{_WRITTEN_DAY})([T ].*)?")


def refuse_disguised(place: str, levels: Levels) -> None:
    """Numbers or dates as text. A categorical dtype says that they are meant as labels."""
    if levels.categorical:
        return
    texts = [str(label).strip() for label in levels.labels]
    as_factor = "If they are labels, use .astype('category')."
    dates = [text for text in texts if _DATE.fullmatch(text)]
    if 2 * len(dates) >= len(texts):
        raise ValueError(
            f"{place} has dates as text, such as {dates[0]!r}. Parse them with pandas.to_datetime. "
            f"{DATES_REMEDY} {as_factor}"
        )
    bands = [text for text in texts if _BAND.fullmatch(text)]
    if bands and len(texts) <= _FEW and all(text.isdecimal() or text in bands for text in texts):
        return  # a scale such as 0, 1, 2, 3+
    numeric = [
        isinstance(label, Number) or bool(_NUMBER.fullmatch(text))
        for label, text in zip(levels.labels, texts, strict=True)
    ]
    units = Counter(found["unit"] for found in map(_WITH_UNIT.fullmatch, texts) if found)
    with_unit = max(units.values(), default=0)
    if 2 * max(sum(numeric), with_unit if with_unit > _FEW else 0) >= len(texts):
        raise dirty_numbers(place, levels)


def dirty_numbers(place: str, levels: Levels) -> ValueError:
    # Shown is the value that kept a reader from parsing the column, if there is one.
    example = max(levels.labels, key=lambda v: (not _parses(v), isinstance(v, str)))
    return ValueError(
        f"{place} has numbers mixed with or written as text, such as {example!r}. Convert it with "
        "pandas.to_numeric, or read it again with decimal=, thousands= or na_values=. If they are "
        "labels, use .astype('category')."
    )


def _parses(label: object) -> bool:
    try:
        float(str(label))
    except ValueError:
        return False
    return True


def refuse_identifier(place: str, levels: Levels, n_rows: int) -> None:
    if len(levels) > max(_FEW, n_rows / 2):
        raise ValueError(
            f"{place} has {len(levels):,} levels in {n_rows:,} rows, such as {levels.labels[0]!r}, "
            "so it looks like an identifier. Drop it, merge its levels, or pass it as groups."
        )


def refuse_too_many(place: str, levels: Levels) -> None:
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"{place} has over {MAX_LEVELS:,} levels, such as {levels.labels[0]!r}. Drop it if it "
            "is an identifier, merge its rare levels, or pass it as groups."
        )


def refuse_near_duplicates(place: str, levels: Levels) -> None:
    seen: dict[str, object] = {}
    for label in levels.labels:
        other = seen.setdefault(" ".join(str(label).split()).casefold(), label)
        if other is not label:
            raise ValueError(
                f"{place} has the levels {other!r} and {label!r}, which differ only in case, "
                "spaces or type. Unify them, as with .str.strip().str.lower(), or rename one if "
                "they are different things."
            )
