"""The tables of a report. A long one keeps its most important rows, and says where the rest are."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from .loadings import main_loadings, with_distinct_names
from .report import Section
from .wording import count, format_p_value, printable, to_precision

MAX_COMPONENTS = 6
_EVIDENCE = {"r2": "held-out R²", "gain": "gain", "eigenvalue": "eigenvalue"}


def fitted_sections(model: Any, level: float, limit: int) -> Iterator[Section]:
    model = with_distinct_names(model)
    if getattr(model, "inference_", None) is not None:
        yield from _coefficients(model, level, limit)
    elif model.n_components_:
        yield _loadings(model, limit)
    has_errors = hasattr(model, "controls") and model.predictor_.covariance is not None
    if has_errors and len(controls := model.control_summary(level)):
        yield _estimates("Controls, on the family's scale", controls, limit, "control_summary")
    if getattr(model, "inference_", None) is not None and (tests := _tests(model, limit)).rows:
        yield tests
    if model.dimension_evidence_ is not None and len(model.dimension_evidence_.loc[1:]):
        yield _evidence(model.dimension_evidence_.loc[1:], model.n_components_)


def _coefficients(model: Any, level: float, limit: int) -> Iterator[Section]:
    summary = model.summary(level=level)
    for k, rows in summary.groupby("component"):
        if k < MAX_COMPONENTS:
            caption = f"Coefficients relative to {printable(summary.attrs['anchors'][k])}"
            yield _estimates(caption, rows.droplevel("component"), limit, "summary")


def _estimates(caption: str, table: pd.DataFrame, limit: int, source: str) -> Section:
    header = ["", "coef", "stderr", f"{100 * table.attrs['level']:g}% interval", "p-value"]
    shown, note = _strongest(table, table["z"].abs(), limit, source)
    rows = []
    for label, row in shown.iterrows():
        numbers = row[["coef", "stderr", "lower", "upper"]]
        coef, stderr, lower, upper = to_precision(row["stderr"], *numbers)
        label = ": ".join(map(printable, label)) if shown.index.nlevels > 1 else printable(label)
        rows.append([label, coef, stderr, f"{lower} to {upper}", format_p_value(row["p_value"])])
    if np.isinf(table["stderr"]).any():
        note = f"The data do not identify these ratios. Try other anchors, or effects. {note}"
    return Section(caption, header, rows, note.strip())


def _tests(model: Any, limit: int) -> Section:
    tests = model.feature_tests().query("df > 0")
    shown, note = _strongest(tests, -tests["p_value"], limit, "feature_tests")
    rows = [
        [printable(label), f"{statistic:,.1f}", str(df), format_p_value(p_value)]
        for label, statistic, df, p_value in shown.itertuples()
    ]
    return Section("Tests that a feature has no effect", ["", "Wald", "df", "p-value"], rows, note)


def _strongest(
    table: pd.DataFrame, strength: pd.Series, limit: int, source: str
) -> tuple[pd.DataFrame, str]:
    kept = np.sort(np.argsort(-strength.to_numpy(), kind="stable")[:limit])
    note = f"The clearest {limit} of {len(table):,}; {source}() has them all."
    return table.iloc[kept], note * (len(table) > limit)


def _loadings(model: Any, limit: int) -> Section:
    loadings = main_loadings(model, limit)
    rows = [
        [printable(label), *("·" if np.isnan(value) else f"{value:z.3f}" for value in values)]
        for label, values in zip(loadings.features, loadings.value[:MAX_COMPONENTS].T, strict=True)
    ]
    left_out = {
        "feature": loadings.n_in_use - len(rows),
        "component": len(loadings.titles) - MAX_COMPONENTS,
    }
    notes = [count(n, f"more {noun}") for noun, n in left_out.items() if n > 0]
    header, note = ["", *loadings.titles[:MAX_COMPONENTS]], f"and {', '.join(notes)}" * bool(notes)
    return Section("Loadings per standard deviation", header, rows, note)


def _evidence(evidence: pd.DataFrame, chosen: int) -> Section:
    columns = [column for column in _EVIDENCE if column in evidence]
    rows = [
        [str(d), *(f"{value:z.3f}" for value in row[columns]), format_p_value(row["p_value"])]
        for d, row in evidence.iterrows()
    ]
    header = ["d", *(_EVIDENCE[column] for column in columns), "p-value"]
    marked = evidence.index.get_loc(chosen) if chosen in evidence.index else None
    return Section("Evidence for each d against one fewer", header, rows, marked=marked)
