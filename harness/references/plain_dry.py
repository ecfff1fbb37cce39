"""The DRY rule, stated as plainly as possible.

Also random inputs to hold the kernels against it.
"""

import math

import numpy as np

VOCABULARY = 12


def tokens_since_breaker(history, breakers):
    for start in reversed(range(len(history))):
        lengths = [
            len(breaker)
            for breaker in breakers
            if history[start : start + len(breaker)] == breaker
        ]
        if lengths:
            return len(history) - start - max(lengths)
    return len(history)


def match_before(history, position):
    """How many tokens before this position are also the last of the history."""
    n = 0
    while n < position and history[position - 1 - n] == history[-1 - n]:
        n += 1
    return n


def section_start(history, arguments):
    """Where the section begins. None inside a call."""
    reply_start = arguments["dry_reply_start"]

    def newest_end(key):
        places = range(reply_start, len(history))
        ends = [
            at + len(each)
            for each in arguments.get(key, [])
            for at in places
            if history[at : at + len(each)] == each
        ]
        return max(ends, default=reply_start)

    if newest_end("dry_call_openers") > newest_end("dry_call_closers"):
        return None
    return max(newest_end("dry_section_markers"), newest_end("dry_call_closers"))


def repeats(history, arguments):
    """DRY's `n` for each penalised token.

    `arguments` are the `dry_*` keys, with every sequence as a list.
    """
    last_n, allowed = (
        arguments.get("dry_penalty_last_n", -1),
        arguments.get("dry_allowed_length", 2),
    )
    breakers = arguments.get("dry_sequence_breakers", [])
    has_scope = arguments.get("dry_scope") == "reply"
    section = section_start(history, arguments) if has_scope else 0
    if section is None:
        return {}
    window = 0 if last_n < 0 else max(len(history) - last_n, 0)
    limit = tokens_since_breaker(history[window:], breakers)

    quotations = {}
    for position in range(1, min(section, len(history))):
        token = history[position]
        quotations[token] = max(
            match_before(history, position), quotations.get(token, 0)
        )

    longest = {}
    for position in range(max(section, window + 1), len(history)):
        token = history[position]
        own = min(match_before(history, position), position - window)
        quoted = quotations.get(token, 0)
        ends_five_copies = own >= 4 * (len(history) - position)
        is_cycle = has_scope and ends_five_copies and own - quoted >= 32
        n = own - quoted if is_cycle else min(own, limit) - min(quoted, limit)
        if n >= allowed and [token] not in breakers:
            longest[token] = max(n, longest.get(token, 0))
    return longest


def penalties(history, arguments):
    allowed, base = (
        arguments.get("dry_allowed_length", 2),
        np.float32(arguments.get("dry_base", 1.75)),
    )
    longest = repeats(history, arguments)
    cap = (
        int(np.float32(88.7228391) / np.log(base))
        if base > np.float32(1.000001)
        else math.inf
    )
    multiplier = arguments["dry_multiplier"]
    return {
        token: min(multiplier * float(base) ** min(n - allowed, cap), 1e30)
        for token, n in longest.items()
    }


def penalised(logits, history, arguments):
    result = np.array(logits, np.float64)
    for token, penalty in penalties(history, arguments).items():
        result[token] -= penalty
    return result


def random_history(rng, longest):
    """Noise over a few tokens, or words made of repeats of repeats.

    That is where matchers go wrong.
    """
    alphabet = rng.choice([1, 2, 2, 3, 6, VOCABULARY])
    length = rng.randint(1, longest)
    if rng.random() < 0.25:
        return [rng.randrange(alphabet) for _ in range(length)]
    words = [
        [rng.randrange(alphabet) for _ in range(rng.randint(1, 3))] for _ in range(3)
    ]
    history = []
    while len(history) < length:
        words.append(
            (
                rng.choice(words) * rng.randint(1, 9)
                + rng.choice(words) * rng.randint(0, 2)
            )[: longest // 2]
        )
        history += rng.choice(words[-3:]) + [rng.randrange(VOCABULARY)] * (
            rng.random() < 0.3
        )
    return history[-length:]


def random_scope(rng, length):
    def sequences():
        return [
            [
                rng.randrange(rng.choice([4, VOCABULARY]))
                for _ in range(rng.choice([1, 2, 3, 3]))
            ]
            for _ in range(rng.choice([0, 0, 1, 2]))
        ]

    keys = ("dry_section_markers", "dry_call_openers", "dry_call_closers")
    return {"dry_scope": "reply", "dry_reply_start": rng.randint(0, length)} | {
        key: sequences() for key in keys
    }


def random_arguments(rng):
    def breaker():
        return [
            rng.randrange(rng.choice([3, VOCABULARY]))
            for _ in range(rng.choice([1, 1, 2, 3, 5]))
        ]

    return {
        "dry_multiplier": rng.choice([0.5, 0.8, 3.0]),
        "dry_base": rng.choice([1.0, 1.0000005, 1.01, 1.01, 1.01, 1.75, 1.75, 40.0]),
        "dry_allowed_length": rng.choice([0, 1, 2, 2, 2, 3, 7]),
        "dry_penalty_last_n": rng.choice([-1, -1, -1, -1, 1, 5, 40]),
        "dry_sequence_breakers": [
            breaker() for _ in range(rng.choice([0, 0, 0, 1, 2, 6]))
        ],
    }
