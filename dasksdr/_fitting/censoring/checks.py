"""Refuse a y that is not a time and an event."""

import numpy as np

from ..survey.faults import Places
from ..survey.fill_values import refuse_fill_values
from ..survey.first_read import Survey

# A first read's sample must have this many events, if the data have more, to set the time cells.
MIN_PILOT_EVENTS = 10


def check_width(n_columns: int) -> None:
    if n_columns != 2:
        raise ValueError(
            f"y must have two columns, the time and then the event, but has {n_columns}. Pass, "
            "say, frame[['time', 'event']], with an event of 1 throughout if nothing is censored."
        )


def check_times(y_range: np.ndarray, is_binary: bool) -> None:
    """From the least and greatest (2, 2), and whether the events take no values between."""
    (earliest, lowest), (latest, highest) = y_range
    if not (is_binary and {lowest, highest} <= {0, 1}):
        remedy = "Recode it, as with status == 2, where 2 is the event of interest."
        if {earliest, latest} <= {0, 1}:
            remedy = "The first column looks like the event, so swap them."
        found = f"runs from {lowest:g} to {highest:g}"
        if lowest >= 0 and highest <= 1:
            found = "has values between them"
        raise ValueError(
            f"The second column of y must be 1 for an event and 0 for censoring, but it {found}. "
            + remedy
        )
    if earliest < 0:
        raise ValueError(
            f"The first column of y has negative times, down to {earliest:g}. Measure time from "
            "the start of each row's follow-up. If they stand for missing values, set them to NaN "
            "and use missing='drop'."
        )
    if highest == 0:
        raise ValueError(
            "y has no events: every time is censored, so there is no hazard to estimate. "
            "The second column must be 1 where the event was seen."
        )


def check_cohort(found: Survey) -> None:
    (time, event), share = found.pilot.y.T, found.y_mean[1]
    lowest, highest = found.y_range[:, 1]
    # Only with two values is the variance over all the rows as large as their range allows.
    largest = (share - lowest) * (highest - share)
    is_binary = np.isclose(found.y_covariance[1, 1], largest, rtol=1e-8, atol=1e-14)
    check_times(found.y_range, bool(is_binary and np.isin(event, (0, 1)).all()))
    seen = time[event > 0]
    if len(seen) < MIN_PILOT_EVENTS and len(found.pilot) < found.n_samples:
        raise ValueError(
            f"Events are too rare: a sample of {len(time):,} rows has {len(seen)}. Keep all the "
            "rows with events and a random share s of the others, with sample_weight 1 / s."
        )
    # Censoring at a round number is ordinary, so only the times of events can be fill values.
    ends = np.array([[seen.min()], [seen.max()]])
    refuse_fill_values(Places.of(found.rows).y, ends, seen[:, None])
