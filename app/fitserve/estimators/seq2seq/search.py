"""Beam search over a batch. A beam of one is greedy decoding."""

import torch
from torch import Tensor

from fitserve.data.tokens import END, START
from fitserve.estimators.neural.inputs import Padded
from fitserve.estimators.seq2seq.translator import Translator


def beam_search(network: Translator, source: Padded, beam: int, limits: Tensor) -> list[list[int]]:
    """Each row's likeliest tokens, per token, and at most `limits` of them. A row leaves the batch once it is done."""
    rows, device = len(limits), limits.device
    memory, state = ([part.repeat_interleave(beam, 0) for part in parts] for parts in network.encode(source))
    live = torch.arange(rows, device=device)
    tokens = torch.full((rows * beam, 1), START, device=device)
    totals = torch.full((rows, beam), -torch.inf, device=device).index_fill(1, live[:1], 0)
    lengths, ended = torch.zeros_like(totals), torch.zeros_like(totals, dtype=torch.bool)
    found: list[list[int]] = [[] for _ in range(rows)]
    while len(live):
        states, state = network.decode(tokens[:, -1:], memory, state)
        logs = network.scores(states[:, 0]).float().log_softmax(1).view(len(live), beam, -1)
        logs[:, :, :END] = -torch.inf
        # An ended beam is carried along unchanged, and one at its limit must end.
        logs[:, :, END + 1 :].masked_fill_((ended | (tokens.shape[1] > limits[live, None]))[:, :, None], -torch.inf)
        logs[:, :, END].masked_fill_(ended, 0)
        candidates, lengths = totals[:, :, None] + logs, lengths + ~ended
        best = (candidates / lengths[:, :, None]).flatten(1).topk(beam).indices
        parents, chosen = best // logs.shape[2], best % logs.shape[2]
        totals, lengths = candidates.flatten(1).gather(1, best), lengths.gather(1, parents)
        ended = (chosen == END) | totals.isinf()
        picked = parents + beam * torch.arange(len(live), device=device)[:, None]
        tokens = torch.cat([tokens[picked], chosen[:, :, None]], 2)
        if (done := ended.all(1)).any():
            for row, ids in zip(live[done].tolist(), tokens[done, 0].tolist(), strict=True):
                found[row] = [each for each in ids if each > END]
            live, totals, lengths, ended, tokens, picked = (
                each[~done] for each in (live, totals, lengths, ended, tokens, picked)
            )
            memory = [part[picked.flatten()] for part in memory]
        tokens, state = tokens.flatten(0, 1), [part.index_select(0, picked.flatten()) for part in state]
    return found
