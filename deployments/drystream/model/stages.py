"""llama.cpp's sampling stages, batched. Each setting is a column with one value per row.

A removed token has a logit of -inf. `support` is the most tokens that any row has left, which the host
knows from the top-k settings: sorting only those is much cheaper than sorting the vocabulary.
"""

import math

import torch
from torch import Tensor

GREEDY_BELOW = 1e-5


def bias(logits: Tensor, tokens: Tensor, amounts: Tensor) -> Tensor:
    return logits.scatter_add(1, tokens, amounts)


def penalties(
    logits: Tensor,
    tokens: Tensor,
    seen: Tensor,
    counted: Tensor,
    repeat: Tensor,
    presence: Tensor,
    frequency: Tensor,
) -> Tensor:
    """`seen` and `counted` mark the recent `tokens` that the first penalty and the other two apply to."""

    def occurrences(marked: Tensor) -> Tensor:
        return torch.zeros_like(logits).scatter_add_(1, tokens, marked.to(logits.dtype)).gather(1, tokens)

    values, counts = logits.gather(1, tokens), occurrences(counted)
    values = torch.where(occurrences(seen) > 0, scale_repeats(values, repeat), values)
    return logits.scatter(1, tokens, values - (counts * frequency + (counts > 0) * presence))


def scale_repeats(logits: Tensor, penalty: Tensor) -> Tensor:
    return torch.where(logits > 0, logits / penalty, logits * penalty)


def top_n_sigma(logits: Tensor, n: Tensor) -> Tensor:
    left = logits > -math.inf
    count = left.sum(1, keepdim=True)
    mean = logits.where(left, 0).sum(1, keepdim=True) / count
    deviation = ((logits - mean).where(left, 0).square().sum(1, keepdim=True) / count).sqrt()
    return logits.masked_fill(logits < logits.amax(1, keepdim=True) - n * deviation, -math.inf)


def top_k(logits: Tensor, k: Tensor, support: int) -> Tensor:
    values, tokens = logits.topk(support)
    return _keep_first(logits, values, tokens, k)


def typical(logits: Tensor, p: Tensor, min_keep: Tensor, support: int) -> Tensor:
    values, tokens = logits.topk(support, sorted=False)
    log_probabilities = values.log_softmax(1)
    probabilities = log_probabilities.exp()
    entropy = torch.special.entr(probabilities).sum(1, keepdim=True)
    order = (log_probabilities + entropy).abs().argsort(1)
    needed = (probabilities.gather(1, order).cumsum(1) <= p).sum(1, keepdim=True) + 1
    return _keep_first(logits, values.gather(1, order), tokens.gather(1, order), needed.maximum(min_keep))


def top_p(logits: Tensor, p: Tensor, min_keep: Tensor, support: int) -> Tensor:
    values, tokens = logits.topk(support)
    needed = (values.softmax(1).cumsum(1) < p).sum(1, keepdim=True) + 1
    return _keep_first(logits, values, tokens, needed.maximum(min_keep))


def min_p(logits: Tensor, p: Tensor, min_keep: Tensor, largest_min_keep: int) -> Tensor:
    best = logits.topk(max(largest_min_keep, 1)).values
    last_protected = best.gather(1, (min_keep.long() - 1).clamp(0, best.shape[1] - 1))
    return logits.masked_fill(logits < (best[:, :1] + p.log()).minimum(last_protected), -math.inf)


def xtc(logits: Tensor, probability: Tensor, threshold: Tensor, min_keep: Tensor, chance: Tensor) -> Tensor:
    left = logits > -math.inf
    likely = left & (logits.softmax(1) >= threshold)
    removed = logits > logits.where(likely, math.inf).amin(1, keepdim=True)
    enough_stay = (left & ~removed).sum(1, keepdim=True) >= min_keep
    return logits.masked_fill(removed & enough_stay & (chance < probability), -math.inf)


def temperature(logits: Tensor, value: Tensor) -> Tensor:
    greedy = value < GREEDY_BELOW
    not_best = torch.arange(logits.shape[1], device=logits.device) != logits.argmax(1, keepdim=True)
    return (logits / value.where(~greedy, 1)).masked_fill_(greedy & not_best, -math.inf)


def chance(seed: Tensor, position: Tensor) -> Tensor:
    """Uniform in [0, 1), and a function of its arguments alone: neither batching nor drafts change it."""
    return (_scramble(_scramble(seed.long()) ^ position.long()) >> 8) / 2**24


def _scramble(bits: Tensor) -> Tensor:
    """A 32-bit integer hash. The multiplier is small enough not to overflow int64."""
    for _ in range(3):
        bits = ((bits ^ (bits >> 16)) + 1) * 0x45D9F3B & 0xFFFFFFFF
    return bits ^ (bits >> 16)


def _keep_first(logits: Tensor, values: Tensor, tokens: Tensor, count: Tensor) -> Tensor:
    surplus = torch.arange(values.shape[1], device=values.device) >= count
    return torch.full_like(logits, -math.inf).scatter_(1, tokens, values.masked_fill(surplus, -math.inf))
