"""The lines at the head of a report, as far as an estimator has them."""

from typing import Any

import numpy as np

from .wording import count, format_p_value, listing

_SCALES = {
    "gaussian": "identity",
    "binomial": "logit",
    "poisson": "log",
    "multinomial": "logit",
    "cox": "log hazard",
}


def fitted_facts(model: Any) -> dict[str, str]:
    facts = {
        "Rows": f"{model.n_samples_:,} used, {model.n_dropped_:,} dropped",
        **_columns(model),
        **_outcome(model),
        "Components": _dimension(model),
        "Link": _link(model),
        "Shrinkage": getattr(model, "shrinkage_", None) or "",
        "Held-out fit": _held_out(model),
        "Standard errors": _errors(model),
        "Convergence": _convergence(model),
    }
    if getattr(model, "inference_", None) is not None:
        facts["Anchors"] = listing(model.columns_[model.anchors_])
    return {label: text for label, text in facts.items() if text}


def _columns(model: Any) -> dict[str, str]:
    encoding = model.encoding_
    features, facts = f"{model.n_features_in_:,}", {}
    if len(encoding.feature_of) != model.n_features_in_:
        features += f", encoded as {count(len(encoding.feature_of), 'column')}"
    if hasattr(model, "get_support"):
        features += f"; {model.get_support().sum():,} kept"
    if hasattr(model, "controls"):
        coordinates = model.predictor_.coordinates
        _, controls, offset = coordinates.split(coordinates.matrix != 0)
        for label, used in ("Controls", controls.any(axis=0)), ("Offset", offset):
            if used is not None:
                own = np.unique(encoding.feature_of[coordinates.columns[used]])
                facts[label] = listing(encoding.features[own])
    references = (f"{encoding.features[j]}[{levels[0]}]" for j, levels in encoding.levels.items())
    return {
        "Features": features,
        **facts,
        "Reference levels": listing(references),
        "Redundant": listing(model.columns_[getattr(model, "redundant_features_", [])]),
    }


def _outcome(model: Any) -> dict[str, str]:
    names = model.response_names_
    outcome = "" if names is None else listing(names)
    if hasattr(model, "classes_"):
        classes = f"{count(len(model.classes_), 'class', 'classes')}: {listing(model.classes_)}"
        outcome = f"{outcome}, with {classes}" if outcome else classes
    elif names is None and model.n_responses_ > 1:
        outcome = count(model.n_responses_, "response")
    family = getattr(model, "family_", "")
    if family:
        chosen = ", chosen from y's values" * (getattr(model, "family", None) == "auto")
        family += f", on the {_SCALES[family]} scale{chosen}"
    return {"Outcome": outcome, "Family": family}


def _dimension(model: Any) -> str:
    d, evidence = model.n_components_, model.dimension_evidence_
    if not d:
        return "0: no direction of X was found that predicts y"
    if evidence is None:
        inference = getattr(model, "inference_", None)
        supported = d if inference is None else inference.n_supported
        return f"{d}, as given" + f"; the data support only {supported}" * bool(supported < d)
    p_values = evidence["p_value"].dropna()
    tests = [
        f"p {_related(p_values[n])} for {n} against {n - 1}" for n in (d, d + 1) if n in p_values
    ]
    return f"{d}, chosen from the data" + f" ({'; '.join(tests)})" * bool(tests)


def _related(p_value: float) -> str:
    text = format_p_value(p_value)
    return text if "<" in text else f"= {text}"


def _link(model: Any) -> str:
    if not model.n_components_ or not hasattr(model, "predictor_"):
        return ""
    if model.predictor_.parameters.is_flat:
        return "straight, as the data show no clear curve"
    return "curved"


def _held_out(model: Any) -> str:
    own, glm = getattr(model, "held_out_", (np.nan, np.nan))
    if np.isnan(own):
        return ""
    text = f"{own:z.1%} of the deviance explained"
    if model.predictor_.coordinates.controls.any():
        text += " beyond the controls"
    return text if np.isnan(glm) else f"{text}, against the GLM's {glm:z.1%}"


def _errors(model: Any) -> str:
    if not hasattr(model, "units_"):
        return ""
    try:
        model._check_inference()
    except ValueError as refusal:
        return f"none. {refusal}"
    n_units = model.predictor_.n_units
    units = f"{model.units_} ({n_units:,} units)" if n_units else "rows"
    text = f"sandwich, treating {units} as independent"
    return text + "; conditional on the loadings kept" * hasattr(model, "get_support")


def _convergence(model: Any) -> str:
    if not model.n_components_ or not hasattr(model, "converged_"):
        return ""
    outcome = "converged in" if model.converged_ else "⚠ not converged after"
    return f"{outcome} {count(model.n_iter_, 'round')}"
