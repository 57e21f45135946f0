"""Poses a ridge problem with more terms than rows in as many terms as rows. Both have the same optimum.

A ridge draws to zero any part of the coefficients that no row sees, so they lie in the span of the rows.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fitserve.estimators.convex.problem import Problem
from fitserve.estimators.design.blocks import Block
from fitserve.estimators.design.dense import Dense, Ones
from fitserve.estimators.design.lanes import product
from fitserve.estimators.design.matrix import Design

_LEAST_SPREAD = 1e-12  # Of the largest eigenvalue. Less is rounding.


@dataclass(frozen=True)
class RowSpace:
    whole: Problem
    reduced: Problem  # Its terms are the principal components of the rows, and a plain ridge holds them.
    _to_rows: Tensor  # (rows, components)
    _slack: Tensor  # One over each column's ridge, at a strength of 1. It is zero for the intercept.

    @classmethod
    def of(cls, problem: Problem, standardize: bool) -> "RowSpace":
        f, has_intercept = problem.objective, problem.structure.intercept
        design, ridge = f.design, problem.penalised(1.0, 0.0, standardize).ridge
        assert ridge is not None
        slack = ridge.reciprocal().nan_to_num_(posinf=0)
        terms = design.dense().mul_(slack.sqrt()[:, None])
        terms = terms.sub_(terms.mean(1, keepdim=True)) if has_intercept else terms
        values, vectors = torch.linalg.eigh(product(terms.T, terms))
        lengths, vectors = values[kept := values > _LEAST_SPREAD * values[-1]].sqrt(), vectors[:, kept]
        blocks: list[Block] = [Ones(design.rows, values.device), Dense((vectors * lengths).T.contiguous())]
        reduced = replace(f, design=Design.of(blocks if has_intercept else blocks[1:], design.weights))
        start = values.new_zeros(reduced.design.width, f.loss.outputs)
        start[:has_intercept] = f.matrix(problem.start)[:has_intercept]
        return cls(problem, replace(problem, objective=reduced, start=reduced.flat(start)), vectors / lengths, slack)

    def in_terms(self, beta: Tensor) -> Tensor:
        """Gives the whole problem's coefficients for those of the reduced one."""
        f, has_intercept = self.whole.objective, self.whole.structure.intercept
        own = self.reduced.objective.matrix(beta)
        coefficients = (
            f.design.transposed_times((self._to_rows @ own[has_intercept:]).T.contiguous()) * self._slack[:, None]
        )
        if has_intercept:
            coefficients[0] = own[0] - f.design.times(coefficients).mean(1)
        return f.flat(coefficients)
