"""All that model format 2 can hold. Nothing else is written, or built from a store.

The names here are the format's. Once it is released they stay, whatever becomes of the classes:
a `Record` then gets a `build` or `parts` that translates.
"""

from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..._blocks.basis import MAX_DEGREE, MAX_ORDER, Basis
from ..._blocks.clock import Clock
from ..._blocks.coordinates import Coordinates
from ..._blocks.families import FAMILIES, Family
from ..._blocks.outcome import Outcome
from ..._blocks.predictor import Parameters
from ..._data.inputs.encoding import Encoding
from ..._data.inputs.headings import Headings
from ..._model.allowance import Allowance
from ..._model.inference import Inference
from ..._model.migrated import NodeLink, TurningInference
from ..._model.model import Limits, Model
from ..._model.noise import Noise
from .stand_ins import UnsavedParameter, known, random_state

Dims = tuple[str, ...] | None
NUMBER: Dims = ()
# Described in the JSON, with any numeric arrays packed into one variable. Each further variable
# adds files to a store, and milliseconds to `save`.
PACKED: Dims = None

# The fitted attributes, with the dimensions of their variables, in the order of a Dataset.
# A table has a variable for each column.
ATTRIBUTES: dict[str, Dims] = {
    "components_": ("component", "feature"),
    "coef_": ("component", "feature"),
    "importance_": ("component",),
    "anchors_": ("component",),
    "eigenvalues_": ("rank",),
    "alpha_": ("component",),  # or one number
    "mean_": ("feature",),
    "scale_": ("feature",),
    "redundant_features_": ("redundant",),
    "alphas_": ("knot",),
    "bic_path_": ("knot",),
    "coef_path_": ("knot", "component", "feature"),
    "n_components_": NUMBER,
    "n_features_in_": NUMBER,
    "n_responses_": NUMBER,
    "n_samples_": NUMBER,
    "n_dropped_": NUMBER,
    "n_reads_": NUMBER,
    "n_iter_": NUMBER,
    "converged_": NUMBER,
    "bandwidth_": NUMBER,
    "weighted_": NUMBER,
    "n_events_": PACKED,
    "follow_up_": PACKED,
    "y_is_1d_": NUMBER,
    "history_": ("iteration",),
    "dimension_evidence_": ("dimension",),
    "inference_": PACKED,
    "predictor_": PACKED,
    "family_": PACKED,
    "units_": PACKED,
    "penalty_": PACKED,
    "shrinkage_": PACKED,
    "held_out_": PACKED,
    "stop_reason_": PACKED,
    "classes_": PACKED,
    "encoding_": PACKED,
    "feature_names_in_": PACKED,
    "response_names_": PACKED,
    "response_headings_": PACKED,
    "constant_responses_": PACKED,
    "sample_dims_": PACKED,
    "_sklearn_output_config": PACKED,  # the choice that `set_output` keeps
}

# The parts of records that have variables of their own. An "index" is a rotated component.
PARTS: dict[str, Dims] = {
    "inference_features": ("used",),
    "inference_scale": ("used",),
    "inference_estimate": ("index", "used"),
    "inference_covariance": ("index", "used", "other_index", "other_used"),
}


class Record(NamedTuple):
    kind: type
    fields: str  # their names, with spaces between
    build: Callable[..., Any] | None = None  # from the fields by name, if `kind` cannot
    parts: Callable[[Any], tuple[Any, ...]] | None = None  # the fields, if they are not attributes


def _basis(centre: np.ndarray, scale: np.ndarray, means: np.ndarray, degrees: np.ndarray) -> Basis:
    """The kernels want a mean for each degree that they know, however many the writer knew."""
    order = np.count_nonzero(degrees, axis=1).max(initial=0)
    if degrees.max(initial=0) > MAX_DEGREE or order > MAX_ORDER:
        raise ValueError("The store's link has functions that are unknown here. Upgrade dasksdr.")
    means = np.pad(means, [(0, 0), (0, MAX_DEGREE)])[:, :MAX_DEGREE].copy()
    return Basis(centre, scale, means, degrees)


def _text(kind: type, parse: Callable[[str], Any], write: Callable[[Any], str] = str) -> Record:
    return Record(kind, "text", lambda text: parse(text), lambda value: (write(value),))


_INFERENCE = "features scale estimate covariance n_groups n_supported n_tested sandwich rivals"

# A subclass stands before its parent.
RECORDS = {
    "Model": Record(
        Model,
        "coordinates outcome parameters limits covariance n_units allowance noise slope_doubts",
    ),
    "Allowance": Record(Allowance, "basis covariance"),
    "Noise": Record(Noise, "whole ends covariates ramps owners knots quantiles misses max_ratio"),
    "Coordinates": Record(Coordinates, "columns mean matrix n_features n_controls"),
    "Outcome": Record(Outcome, "family centre scale n_classes knots mixing unmixing clock"),
    "Clock": Record(Clock, "starts ends hazards ramps"),
    "Family": Record(Family, "name", lambda name: known(name, FAMILIES)),
    "Parameters": Record(Parameters, "directions basis coefficients"),
    "Basis": Record(Basis, "centre scale means degrees", _basis),
    "NodeLink": Record(
        NodeLink, "centre scale bound first step shape ridge rows weight anchor root value slope"
    ),
    "Limits": Record(Limits, "indices link"),
    "TurningInference": Record(TurningInference, _INFERENCE),
    "Inference": Record(Inference, _INFERENCE),
    "Encoding": Record(Encoding, "headings names levels absent dummies"),
    "Headings": Record(Headings, "shape labels dims coords"),
    # Parameters.
    "unsaved": Record(UnsavedParameter, "description"),
    "random": Record(
        np.random.RandomState, "state", random_state, lambda state: (state.get_state(legacy=False),)
    ),
    # Labels of classes and levels. One of any other type becomes its text, which matches it.
    "timestamp": _text(pd.Timestamp, pd.Timestamp),
    "timedelta": _text(pd.Timedelta, pd.Timedelta),
    "datetime": _text(datetime, datetime.fromisoformat),
    "date": _text(date, date.fromisoformat),
    "time": _text(time, time.fromisoformat),
    "decimal": _text(Decimal, Decimal),
    "bytes": _text(bytes, bytes.fromhex, bytes.hex),
    "interval": Record(pd.Interval, "left right closed"),
    "period": Record(pd.Period, "ordinal freq", parts=lambda span: (span.ordinal, span.freqstr)),
}
