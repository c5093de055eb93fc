"""A fitted model as a compact HTML summary, for notebooks.

Styles are inline and inherit the page's colours, so they suit any theme and leak into nothing.
"""

from collections.abc import Iterable
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from .loadings import Loadings, main_loadings

MAX_FEATURES, MAX_COMPONENTS, MAX_NAME_LENGTH = 10, 6, 40

_GREY = "rgba(128,128,128,.4)"
_CELL = "padding:.15em .6em;white-space:nowrap;border:none;font-variant-numeric:tabular-nums"
_EVIDENCE = {"r2": "R²", "gain": "gain", "eigenvalue": "eigenvalue"}


def model_html(model: Any) -> str:
    if model.n_components_:
        sections = [_loadings_section(main_loadings(model, MAX_FEATURES))]
    else:
        sections = ["<div>No direction of X was found that predicts y.</div>"]
    if (evidence := getattr(model, "dimension_evidence_", None)) is not None:
        sections.append(_evidence_section(evidence, model.n_components_))
    # The classes stop MathJax from typesetting a name such as $x$.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="display:inline-block;max-width:100%;'
        f"box-sizing:border-box;overflow-x:auto;padding:.7em 1em;border:1px solid {_GREY};"
        'border-radius:6px;line-height:1.4">'
        f'<div style="font-family:monospace;font-weight:bold">{_text(repr(model), 300)}</div>'
        f'<div style="margin:.2em 0 .7em">{" · ".join(_facts(model))}</div>'
        '<div style="display:flex;flex-wrap:wrap;gap:.7em 2.5em;align-items:flex-start">'
        f"{''.join(sections)}</div></div>"
    )


def format_p_value(p_value: float) -> str:
    return "< 0.001" if p_value < 0.001 else f"{p_value:.3f}"


def _facts(model: Any) -> list[str]:
    rows, features = _count(model.n_samples_, "row"), _count(model.n_features_in_, "feature")
    if model.n_dropped_:
        rows += f" ({model.n_dropped_:,} dropped)"
    if hasattr(model, "get_support"):
        features += f" ({model.get_support().sum():,} kept)"
    facts = [rows, features, f"<b>{_count(model.n_components_, 'component')}</b>"]
    if model.n_responses_ > 1:
        facts.insert(2, _count(model.n_responses_, "response"))
    if model.n_components_ and hasattr(model, "converged_"):
        outcome = "converged in" if model.converged_ else "<b>⚠ not converged</b> after"
        facts.append(f"{outcome} {_count(model.n_iter_, 'round')}")
    return facts


def _loadings_section(loadings: Loadings) -> str:
    shown = slice(MAX_COMPONENTS)
    rows = [
        [_text(name), *map(_estimate, loadings.value[shown, j], loadings.stderr[shown, j])]
        for j, name in enumerate(loadings.features)
    ]
    left_out = {
        "feature": loadings.n_in_use - len(rows),
        "component": len(loadings.titles) - MAX_COMPONENTS,
    }
    notes = [_count(n, f"more {noun}") for noun, n in left_out.items() if n > 0]
    return _table(
        "Loadings per standard deviation" + (" ± standard error" if loadings.anchored else ""),
        ["", *map(_text, loadings.titles[shown])],
        rows,
        note=f"and {', '.join(notes)}" if notes else "",
    )


def _estimate(value: float, stderr: float) -> str:
    if np.isnan(value):
        return "·"
    if np.isnan(stderr):
        return _number(value)
    # Enough decimals to show the error's leading digit, however many rows there were.
    decimals = int(np.clip(np.ceil(-np.log10(max(stderr, 1e-8))), 3, 8))
    return f'{_number(value, decimals)} <span style="opacity:.7">± {stderr:.{decimals}f}</span>'


def _evidence_section(evidence: pd.DataFrame, chosen: int) -> str:
    columns = [column for column in _EVIDENCE if column in evidence]
    rows = []
    for d, row in evidence.loc[1:].iterrows():
        cells = [str(d), *map(_number, row[columns]), escape(format_p_value(row["p_value"]))]
        rows.append([f"<b>{cell}</b>" for cell in cells] if d == chosen else cells)
    header = ["d", *(_EVIDENCE[column] for column in columns), "p-value"]
    return _table("Evidence for the number of components", header, rows)


def _table(caption: str, header: list[str], rows: list[list[str]], note: str = "") -> str:
    def line(tag: str, cells: Iterable[str], style: str = "") -> str:
        inner = "".join(
            f'<{tag} style="{_CELL};text-align:{"right" if i else "left"}">{cell}</{tag}>'
            for i, cell in enumerate(cells)
        )
        return f'<tr style="background:none;{style}">{inner}</tr>'

    def remark(text: str) -> str:
        return f'<div style="opacity:.7;font-size:.9em">{text}</div>' if text else ""

    return (
        f'<div>{remark(caption)}<table style="margin:0;border-collapse:collapse;color:inherit">'
        f"<thead>{line('th', header, f'border-bottom:1px solid {_GREY}')}</thead>"
        f"<tbody>{''.join(line('td', row) for row in rows)}</tbody></table>{remark(note)}</div>"
    )


def _text(text: str, limit: int = MAX_NAME_LENGTH) -> str:
    return escape(text if len(text) <= limit else text[: limit - 1] + "…")


def _number(value: float, decimals: int = 3) -> str:
    return f"{value:z.{decimals}f}".replace("-", "−")


def _count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"
