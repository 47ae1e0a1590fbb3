"""The sampler of a generator for a GPU, as two functions that are compiled beside `step`.

They make the choice that runtime/generate/sampler.c makes on a CPU. The constraints depend on a
sequence's history, so the host works those out, and device_sampler.c passes them as `rules`.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim
from torch.nn import functional

# As in runtime/generate/sampler.h and device_sampler.c.
_PENALISED, _BANNED, _FORCED, _RULES = 1, 2, 3, 4
_PENALTY, _TEMPERATURE, _TOP_K, _TAIL, _LOG_MIN_P, _UNIFORM, _SETTINGS = range(7)
_NAN_LOGITS, _NOTHING_TO_DRAW = -1, -2

_PART = 1024


def _setting(settings: Tensor, position: int) -> Tensor:
    return settings[:, position : position + 1]


def _ids(like: Tensor) -> Tensor:
    return torch.arange(like.shape[1], device=like.device)


def _apply_rules(logits: Tensor, rules: Tensor, settings: Tensor) -> Tensor:
    """Each of the sorted `rules` is `first * 4 + rule`, and holds up to the next one's first.

    Those count through all rows' tokens. A NaN stays, so that it is noticed.
    """
    batch, size = logits.shape
    places = torch.arange(batch, device=logits.device)[:, None] * size + _ids(logits)
    rule = rules[torch.searchsorted(rules, (places + 1) * _RULES) - 1] & _RULES - 1
    penalty = _setting(settings, _PENALTY)
    penalised = torch.where(logits < 0, logits * penalty, logits / penalty)
    scores = torch.where(rule == _PENALISED, penalised, logits)
    scores = scores.masked_fill(rule == _BANNED, -math.inf).masked_fill(rule == _FORCED, 0)
    return torch.where(logits.isnan(), logits, scores)


def _reduce(x: Tensor, op: Callable[..., Tensor], identity: float) -> Tensor:
    """In two steps, since a batch has too few rows to fill a device."""
    if x.shape[1] > _PART:
        padded = functional.pad(x, (0, -x.shape[1] % _PART), value=identity)
        x = op(padded.unflatten(1, (-1, _PART)), 2)
    return op(x, 1, keepdim=True)


def choose(logits: Tensor, rules: Tensor, settings: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's first token with the best score, and the scores."""
    scores, size = _apply_rules(logits, rules, settings), logits.shape[1]
    best = _reduce(scores, torch.amax, -math.inf)
    first = _reduce(torch.where(scores == best, _ids(logits), size), torch.amin, size)
    return first.masked_fill(best.isnan(), _NAN_LOGITS), scores


def _running_weights(scores: Tensor, best: Tensor) -> Tensor:
    """Sums of integers never decrease, as a parallel sum of floats may."""
    unit = 2.0 ** (62 - scores.shape[1].bit_length())
    return ((scores - best).exp() * unit).nan_to_num(0, 0).long().cumsum(1)


def _first_beyond(running: Tensor, share: Tensor) -> Tensor:
    """The first position at which the sum exceeds this share of its total. It has a weight."""
    total = running[:, -1:]
    limit = torch.minimum((share * total).long(), total - 1)
    return torch.searchsorted(running, limit, right=True)


def draw(logits: Tensor, rules: Tensor, settings: Tensor) -> tuple[Tensor, Tensor]:
    """A token for each row, and the scores that it was drawn by."""
    scores = _apply_rules(logits, rules, settings) / _setting(settings, _TEMPERATURE)
    ascending, order = scores.sort(dim=1, stable=True)
    best, size = ascending[:, -1:], logits.shape[1]
    least = ascending.gather(1, (size - _setting(settings, _TOP_K).long()).clamp(0, size - 1))
    kept = ascending.masked_fill(ascending < least, -math.inf)
    tail = _setting(settings, _TAIL)
    edge = _first_beyond(_running_weights(kept, best), tail).masked_fill(tail == 0, 0)
    edge_score, edge_token = ascending.gather(1, edge), order.gather(1, edge)
    is_in_tail = (scores < edge_score) | (scores == edge_score) & (_ids(logits) < edge_token)
    least = torch.maximum(least, best + _setting(settings, _LOG_MIN_P))
    scores = scores.masked_fill(is_in_tail | (scores < least), -math.inf)
    token = _first_beyond(_running_weights(scores, best), _setting(settings, _UNIFORM))
    token = token.masked_fill(best.isinf(), _NOTHING_TO_DRAW)
    return token.masked_fill(best.isnan(), _NAN_LOGITS), scores


FUNCTIONS = {"choose": choose, "draw": draw}


def example(batch: int, vocabulary_size: int) -> tuple[tuple[Tensor, ...], Any]:
    """The arguments of either function, and their dynamic shapes."""
    rows = {0: Dim.DYNAMIC} if batch > 1 else {}
    arguments = (
        torch.zeros(batch, vocabulary_size, dtype=torch.float32, device="cpu"),
        torch.zeros(8, dtype=torch.int64, device="cpu"),
        torch.ones(batch, _SETTINGS, dtype=torch.float32, device="cpu"),
    )
    return arguments, (rows, {0: Dim.DYNAMIC}, rows)
