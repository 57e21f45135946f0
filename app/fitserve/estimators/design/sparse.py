"""A block that is mostly zeros: the terms of a text, or counts and indicators sent as number columns."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from scipy import sparse
from torch import Tensor

from fitserve.estimators.design.indexing import Elementwise, RowIndex
from fitserve.estimators.design.lanes import product

warnings.filterwarnings("ignore", "Sparse CSR tensor support")


@dataclass(frozen=True)
class Sparse:
    matrix: Any  # scipy's CSR, rows by columns.
    device: torch.device

    @property
    def width(self) -> int:
        return self.matrix.shape[1]

    @property
    def entries_per_row(self) -> float:
        return self.matrix.nnz / max(self.matrix.shape[0], 1)

    def times(self, coefficients: Tensor) -> Tensor:
        return product(self._by_row, coefficients).T

    def transposed_times(self, per_row: Tensor) -> Tensor:
        return product(self._by_column, per_row.T)

    def squares(self, per_row: Tensor) -> Tensor:
        return self._squared.transposed_times(per_row)

    def cross(self, other: "Sparse", weights: Tensor) -> Tensor:
        weighted = sparse.diags(weights.cpu().numpy()) @ other.matrix
        return torch.from_numpy((self.matrix.T.tocsr() @ weighted).toarray()).to(self.device)

    def dense(self) -> Tensor:
        return torch.from_numpy(self.matrix.toarray()).to(self.device).T

    def take(self, rows: RowIndex) -> "Sparse":
        if not isinstance(rows, slice):
            return Sparse(self.matrix[rows.cpu().numpy()], self.device)
        start, stop, _ = rows.indices(self.matrix.shape[0])
        starts = self.matrix.indptr[start : stop + 1]
        own = slice(starts[0], starts[-1])
        parts = self.matrix.data[own], self.matrix.indices[own], starts - starts[0]
        return Sparse(_sharing(sparse.csr_matrix((stop - start, self.width)), *parts), self.device)

    def select(self, columns: Tensor) -> "Sparse":
        return Sparse(self.matrix[:, columns.cpu().numpy()], self.device)

    def map(self, function: Elementwise) -> "Sparse":
        matrix, values = self.matrix, function(torch.from_numpy(self.matrix.data)).numpy()
        return Sparse(_sharing(sparse.csr_matrix(matrix.shape), values, matrix.indices, matrix.indptr), self.device)

    @cached_property
    def _by_row(self) -> Any:
        return self._on_device(self.matrix)

    @cached_property
    def _by_column(self) -> Any:
        matrix = self.matrix
        return self._on_device(
            _sharing(sparse.csc_matrix(matrix.shape[::-1]), matrix.data, matrix.indices, matrix.indptr)
        )

    @cached_property
    def _squared(self) -> "Sparse":
        return self.map(torch.square)

    def _on_device(self, matrix: Any) -> Any:
        if self.device.type == "cpu":
            return matrix
        matrix = matrix.tocsr()
        starts, columns, values = (
            torch.from_numpy(part).to(self.device) for part in (matrix.indptr, matrix.indices, matrix.data)
        )
        return torch.sparse_csr_tensor(starts, columns, values, matrix.shape, check_invariants=False)


def _sharing(empty: Any, data: Any, indices: Any, indptr: Any) -> Any:
    """scipy's constructors would copy a view of a larger array."""
    empty.data, empty.indices, empty.indptr = data, indices, indptr
    return empty
