"""How good generated sequences are."""

from itertools import zip_longest
from typing import Any

import regex

from fitserve.data.arrays import Array
from fitserve.data.levels import spelling
from fitserve.data.words import UNSPACED


def generation_metrics(references: Array, outputs: Array, tokenised: bool) -> dict[str, Any]:
    """Corpus BLEU against each row's references, and the share of rows that equal one of theirs."""
    from sacrebleu import BLEU

    guesses, truths = list(map(_text, outputs)), [list(map(_text, each)) for each in references]
    bleu = BLEU(tokenize="none" if tokenised else _tokeniser(" ".join(each[0] for each in truths[:500])), force=True)
    score = bleu.corpus_score(guesses, list(zip_longest(*truths))).score
    exact = sum(guess in each for guess, each in zip(guesses, truths, strict=True)) / len(guesses)
    return {"bleu": min(score, 100.0), "bleu_signature": str(bleu.get_signature()), "exact_match": exact}


def _text(cell: Any) -> str:
    return " ".join(map(spelling, cell) if isinstance(cell, list) else spelling(cell).split())


def _tokeniser(sample: str) -> str:
    """sacrebleu's own for Chinese; characters for the other scripts without spaces, which would need a dictionary."""
    unspaced = len(regex.findall(UNSPACED, sample))
    if unspaced * 4 < len(sample):
        return "13a"
    return "zh" if len(regex.findall(r"\p{Han}", sample)) > 0.9 * unspaced else "char"
