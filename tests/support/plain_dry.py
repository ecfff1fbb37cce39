"""The DRY rule, stated as plainly as possible, and random inputs to hold the kernels against it."""

import math

import numpy as np

VOCABULARY = 12


def tokens_since_breaker(history, breakers):
    for start in reversed(range(len(history))):
        lengths = [len(breaker) for breaker in breakers if history[start : start + len(breaker)] == breaker]
        if lengths:
            return len(history) - start - max(lengths)
    return len(history)


def penalties(history, arguments):
    """The penalty of each penalised token. `arguments` are the `dry_*` keys, with every breaker as a list."""
    last_n, allowed = arguments.get("dry_penalty_last_n", -1), arguments.get("dry_allowed_length", 2)
    breakers, base = arguments.get("dry_sequence_breakers", []), np.float32(arguments.get("dry_base", 1.75))
    history = history if last_n < 0 else history[max(len(history) - last_n, 0) :]
    limit = tokens_since_breaker(history, breakers)

    longest = {}
    for position in range(len(history) - 1):
        n = 0
        while n < limit and n <= position and history[position - n] == history[-1 - n]:
            n += 1
        follower = history[position + 1]
        if n >= allowed and [follower] not in breakers:
            longest[follower] = max(n, longest.get(follower, 0))

    cap = int(np.float32(88.7228391) / np.log(base)) if base > np.float32(1.000001) else math.inf
    multiplier = arguments["dry_multiplier"]
    return {token: min(multiplier * float(base) ** min(n - allowed, cap), 1e30) for token, n in longest.items()}


def penalised(logits, history, arguments):
    result = np.array(logits, np.float64)
    for token, penalty in penalties(history, arguments).items():
        result[token] -= penalty
    return result


def random_history(rng, longest):
    """Noise over a few tokens, or words made of repeats of repeats, which is where matchers go wrong."""
    alphabet = rng.choice([1, 2, 2, 3, 6, VOCABULARY])
    length = rng.randint(1, longest)
    if rng.random() < 0.25:
        return [rng.randrange(alphabet) for _ in range(length)]
    words = [[rng.randrange(alphabet) for _ in range(rng.randint(1, 3))] for _ in range(3)]
    history = []
    while len(history) < length:
        words.append((rng.choice(words) * rng.randint(1, 9) + rng.choice(words) * rng.randint(0, 2))[: longest // 2])
        history += rng.choice(words[-3:]) + [rng.randrange(VOCABULARY)] * (rng.random() < 0.3)
    return history[-length:]


def random_arguments(rng):
    def breaker():
        return [rng.randrange(rng.choice([3, VOCABULARY])) for _ in range(rng.choice([1, 1, 2, 3, 5]))]

    return {
        "dry_multiplier": rng.choice([0.5, 0.8, 3.0]),
        "dry_base": rng.choice([1.0, 1.0000005, 1.01, 1.01, 1.01, 1.75, 1.75, 40.0]),
        "dry_allowed_length": rng.choice([0, 1, 2, 2, 2, 3, 7]),
        "dry_penalty_last_n": rng.choice([-1, -1, -1, -1, 1, 5, 40]),
        "dry_sequence_breakers": [breaker() for _ in range(rng.choice([0, 0, 0, 1, 2, 6]))],
    }
