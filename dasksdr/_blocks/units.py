"""The sets of rows that count as independent of each other, and each row's set."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np

from .._data.graph.block import Block
from .._data.graph.sparse_rows import SparseRows
from .jit import kernel

_Bits = Annotated[np.ndarray, "Array(uint64, 2, 'C', readonly=True)"]
_Codes = Annotated[np.ndarray, "uint64[::1]"]


@dataclass(frozen=True)
class Units:
    """A rule that gives each row of any block the code of its unit."""

    kind: Literal["rows", "groups", "repeated rows", "runs"] = "rows"
    columns: tuple[int, ...] = ()  # repeated rows: a label for each column, which moves with it
    shape: tuple[int, ...] = ()  # runs: the grid of samples
    counts: tuple[int, ...] = ()  # runs: the number of equal pieces along each of its axes
    dims: tuple[str, ...] = ()  # runs: the names of the axes, if they have any

    @classmethod
    def equal_runs(cls, n_rows: int, n_runs: int) -> "Units":
        """Runs of consecutive row numbers below `n_rows`, whose codes count up from 0."""
        return cls("runs", shape=(n_rows,), counts=(min(n_runs, n_rows),))

    @property
    def description(self) -> str:
        if self.kind != "runs":
            return {
                "rows": "independent rows",
                "groups": "the given groups",
                "repeated rows": "sets of rows with identical features",
            }[self.kind]
        lengths = [round(size / count) for size, count in zip(self.shape, self.counts, strict=True)]
        if len(lengths) == 1:
            return f"runs of {lengths[0]:,} neighbouring rows"
        names = [repr(dim) for dim in self.dims] or [f"axis {i}" for i in range(len(lengths))]
        sides = [f"{n:,} along {name}" for n, name in zip(lengths, names, strict=True) if n > 1]
        return f"blocks of {' by '.join(sides) or 1}"

    def __call__(self, block: Block) -> np.ndarray | None:
        """Codes (n,) of type uint64, or None if each row is its own unit."""
        if self.kind == "rows":
            return None
        if self.kind == "groups":
            return block.groups
        codes = np.zeros(len(block), np.uint64)
        if self.kind == "repeated rows":
            block = sketched(block)
            if len(self.columns) != block.X.shape[1]:
                raise ValueError("Repeated rows are told apart by all the columns of X.")
            bits = np.ascontiguousarray(block.X).view(np.uint64)
            _hash_rows(bits, np.array(self.columns, np.uint64), codes)
            return codes
        assert block.numbers is not None
        places = np.unravel_index(block.numbers, self.shape)
        for place, size, count in zip(places, self.shape, self.counts, strict=True):
            codes *= np.uint64(count)
            codes += (place * count // size).view(np.uint64)
        return codes


def sketched(block: Block) -> Block:
    """A sparse block with a few dense columns that tell its rows apart, and any other as it is."""
    return replace(block, X=block.X.sketch()) if isinstance(block.X, SparseRows) else block


@kernel
def _hash_rows(bits: _Bits, columns: _Codes, codes: _Codes) -> None:
    """Sum over the columns a hash of value and label. The multipliers are SplitMix64's."""
    salts = (columns + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for i in range(len(bits)):
        code = np.uint64(0)
        for j in range(len(salts)):
            z = bits[i, j] if bits[i, j] << np.uint64(1) else np.uint64(0)  # -0.0 is 0.0
            z = (z ^ (z >> np.uint64(32)) ^ salts[j]) * np.uint64(0xBF58476D1CE4E5B9)
            code += (z ^ (z >> np.uint64(32))) * np.uint64(0x94D049BB133111EB)
        codes[i] = code
