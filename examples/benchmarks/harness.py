"""What the benchmark scripts share: the command line, repeated draws, and Markdown tables."""

import argparse
import functools
import re
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from models import MODELS, Simulated

from dasksdr import datasets

PAPER_MODELS = ["example1", "example2", "model18", "model19", "model20", "model21"]

DOCS = Path(__file__).parents[2] / "docs"

draws_share = 1.0
write = False
only: list[str] = []


def simulate(name: str, n: int, seed: int, **options: Any) -> Simulated:
    if name in PAPER_MODELS:
        return getattr(datasets, f"make_{name}")(n, random_state=seed, **options)
    return MODELS[name](n, seed)


def selected(names: Iterable[str]) -> list[str]:
    """The cases among `names` that the command line asks for with --only, or all of them."""
    return [name for name in names if not only or name in only]


def draws(count: int) -> int:
    """How many of the usual `count` draws --share leaves."""
    return max(2, round(count * draws_share))


def repeat(draw: Callable[..., Any], count: int, *args: Any, **kwargs: Any) -> np.ndarray:
    """`draw(seed, ...)` for seeds from 0, on all cores, as an array with a row for each."""
    seeds = range(draws(count))
    quietly = functools.partial(_without_warnings, draw)
    return np.array(Parallel(n_jobs=-1)(delayed(quietly)(seed, *args, **kwargs) for seed in seeds))


def _without_warnings(draw: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return draw(*args, **kwargs)


def mean_and_error(values: np.ndarray) -> str:
    """The mean, with its Monte Carlo standard error in brackets."""
    error = values.std(ddof=1) / np.sqrt(len(values))
    digits = max(0, 1 - int(np.floor(np.log10(error)))) if error > 0 else 3
    return f"{values.mean():.{digits}f} ({error:.{digits}f})"


def print_table(title: str, header: list[str], rows: Iterable[Iterable[Any]]) -> None:
    """Rows are printed as they are produced. With --write, the manual's table is replaced too."""
    lines = [f"| {' | '.join(header)} |", f"|{'---|' * len(header)}"]
    print(f"\n### {title}\n", *lines, sep="\n")
    for row in rows:
        lines.append(f"| {' | '.join(map(str, row))} |")
        print(lines[-1], flush=True)
    table = re.compile(rf"(^#+ {re.escape(title)}\n\n)(\|.*\n)*", re.MULTILINE)
    for page in DOCS.glob("*.md") if write else ():
        text, found = table.subn(lambda old: old[1] + "\n".join(lines) + "\n", page.read_text())
        if found:
            page.write_text(text)


def run(description: str | None, *sections: Callable[[], None]) -> None:
    """Run the sections named on the command line, or all of them."""
    global draws_share, only, write
    by_name = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sections", nargs="*", help=f"any of: {', '.join(by_name)}")
    parser.add_argument("--share", type=float, default=1.0, help="of the usual number of draws")
    parser.add_argument("--only", nargs="+", default=[], help="cases, in scripts that name them")
    parser.add_argument("--write", action="store_true", help="put the tables in the manual")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(by_name):
        parser.error(f"no such section: {', '.join(unknown)}")
    draws_share, only, write = arguments.share, arguments.only, arguments.write
    for name in arguments.sections or by_name:
        by_name[name]()
