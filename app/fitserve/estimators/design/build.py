"""From terms and prepared rows to a design matrix on a device."""

from fitserve.estimators.design.blocks import Block
from fitserve.estimators.design.codes import Codes
from fitserve.estimators.design.dense import Dense, Ones
from fitserve.estimators.design.sparse import Sparse
from fitserve.estimators.design.terms import Terms
from fitserve.estimators.run import Run
from fitserve.preparation.prepared import Prepared


def blocks_of(terms: Terms, prepared: Prepared, run: Run) -> list[Block]:
    """Gives every column of the layout. On the CPU the number terms are shared, not copied."""
    blocks: list[Block] = [Ones(prepared.rows, run.device), Dense(run.tensor(prepared.numbers[: len(terms.centres)]))]
    if prepared.sparse_numbers is not None:
        blocks.append(Sparse(prepared.sparse_numbers, run.device))
    blocks.append(Dense(run.tensor(terms.derived(prepared))))
    for factor in terms.factors:
        codes, values = terms.cells(factor, prepared)
        blocks.append(Codes(run.tensor(codes), factor.width, None if values is None else run.tensor(values)))
    return blocks + [Sparse(matrix, run.device) for matrix in prepared.texts[: len(terms.texts)]]
