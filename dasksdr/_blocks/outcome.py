"""The map from the user's y to the responses that a family scores, and back."""

from dataclasses import dataclass

import numpy as np

from .clock import Clock
from .families import FAMILIES, Family

MAX_UNMIXED = 1_000_000  # values at a time: the ramps of many responses are several times y's size


@dataclass(frozen=True)
class Outcome:
    """Responses are (y − centre) / scale, or for a multinomial family the classes' indicators.

    For the central subspace, ramps in y follow them and stand for its distribution. `mixing` then
    makes the ramps uncorrelated, and cuts very many responses to their leading components.
    """

    family: Family
    centre: np.ndarray  # (k, 1)
    scale: np.ndarray  # (k, 1)
    n_classes: int = 0
    knots: np.ndarray | None = None  # (k, ramps + 1, 1), in the units of the responses
    mixing: np.ndarray | None = None  # (outputs, 1 + k + ramps), with a constant first
    unmixing: np.ndarray | None = None  # (k, outputs)
    clock: Clock | None = None  # if y is a time and an event; the responses are events by period

    def __call__(self, y: np.ndarray) -> np.ndarray:
        """The responses (outputs, n) of y (n, k)."""
        if self.clock is not None:
            return self.clock.events(y)
        if self.n_classes:
            return (np.arange(self.n_classes)[:, None] == y.T).astype(float)
        if self.mixing is not None and len(y) > (most := MAX_UNMIXED // len(self.mixing.T) + 1):
            return np.hstack([self(y[start : start + most]) for start in range(0, len(y), most)])
        responses = (y.T - self.centre) / self.scale
        if self.knots is not None:
            ramps = np.clip(responses[:, None], self.knots[:, :-1], self.knots[:, 1:])
            responses = np.vstack([responses, *ramps])
        if self.mixing is not None:
            responses = self.mixing[:, :1] + self.mixing[:, 1:] @ responses
        return np.ascontiguousarray(responses)

    def by_response(self, values: np.ndarray) -> np.ndarray:
        """From a first axis of outputs to one of responses."""
        return values if self.unmixing is None else np.tensordot(self.unmixing, values, 1)

    def interval(self, mean: np.ndarray, margin: np.ndarray) -> np.ndarray:
        """Ends (2, k, n) about means of y. Symmetric on the link's scale, they stay in range."""
        if self.family.name == "gaussian":
            return np.array([mean - margin, mean + margin])
        family = FAMILIES["binomial"] if self.n_classes else self.family
        own = ((mean - self.centre) / self.scale).clip(1e-15, family.mean(np.array(np.inf)))
        eta, width = family.link(own), margin / self.scale / family.weight(own)
        return family.mean(np.array([eta - width, eta + width])) * self.scale + self.centre

    def mean(self, eta: np.ndarray) -> np.ndarray:
        """E[y] (k, n) in the user's units, or the probabilities of the classes."""
        mean = self.family.mean(self.by_response(eta))
        return mean if self.n_classes else mean * self.scale + self.centre
