"""Banned phrases and the reasoning budget.

A pure function of the history chooses the token IDs.
"""

import random
from array import array
from collections import defaultdict
from dataclasses import dataclass, replace

import pytest

from drystream.config import LiveConfig
from drystream.core.messages import (
    Chunk,
    Job,
    OutputRules,
    PositionLogprobs,
    ThoughtBudget,
    TokenTable,
)
from drystream.core.sampling import Sampling
from drystream.core.token_bytes import TokenBytes
from drystream.families import Markers, ParserSettings, Role
from drystream.families.models.qwen import QWEN3
from drystream.gateway.generation.loops.record import LoopRecord
from drystream.gateway.generation.restriction_detector import RestrictionDetector
from drystream.gateway.generation.rewind_buffer import RewindBuffer
from drystream.gateway.output.pipeline import Delta, Output
from drystream.resolver.settings.restrictions import fold_phrases

MARKERS = {
    b"<think>": Role.THOUGHT_OPEN,
    b"</think>": Role.THOUGHT_CLOSE,
    b"<tool_call>": Role.CALL_OPEN,
    b"</tool_call>": Role.CALL_CLOSE,
}
CALL = [b"<tool_call>", b'{"name": "f", "arguments": {"x": "', b'"}}', b"</tool_call>"]
CHARACTERS = "aabAB sßÉé🦀"
WORDS = [
    text.encode()
    for text in (*dict.fromkeys(CHARACTERS), "ab", "Ba", "b a", "aBa", "SS", "sé", "\n")
]
FRAGMENTS = [b"\xc3", b"\xa9", b"\x89a", b"a\xf0\x9f", b"\xa6", b"\x80", b"<pad>"]
PIECES = [b"<end>", *WORDS, *FRAGMENTS, *MARKERS, *CALL[1:3]]
ID = PIECES.index
END = ID(b"<end>")
TOKEN_BYTES = TokenBytes(
    TokenTable(
        "",
        PIECES,
        frozenset({END, ID(b"<pad>")}),
        Markers(QWEN3, {role: (ID(name),) for name, role in MARKERS.items()}),
    )
)
SPLIT = ParserSettings("possible", tools={"f": {}}, streams_calls=True)


@dataclass
class Case:
    ranking: object
    """From the tokens so far to the candidates, best first."""
    phrases: tuple = ()
    stops: tuple = ()
    split: ParserSettings | None = None
    budget: ThoughtBudget | None = None
    max_tokens: int = 40
    max_rewinds: int = 1000

    def run(self, batch=lambda: 1, is_lost=lambda: False):
        """The whole reply.

        `deltas` has what each chunk released, and `rewinds` their causes.
        """
        folded = fold_phrases(list(self.phrases), LiveConfig())
        rules = OutputRules(
            list(self.stops), {END: None}, self.split, banned_phrases=folded
        )
        job = Job(
            "",
            array("i"),
            Sampling(max_tokens=self.max_tokens),
            False,
            b"",
            [END],
            0,
            {},
            1,
            None,
            array("Q"),
        )
        self.rewinds, self.deltas = [], []
        buffer = RewindBuffer(
            job,
            RestrictionDetector(job, rules, self.budget, None, TOKEN_BYTES),
            LoopRecord(0, is_split=False),
            self.max_rewinds,
            self.rewinds.append,
        )
        output, whole = Output(0, rules, TOKEN_BYTES, 0), Delta(0, [], [])
        while not whole.finish:
            for chunk in self._chunks(buffer.next_job(), batch):
                goes_on = buffer.add(chunk)
                self.deltas.append(output.feed(buffer.take()))
                whole.extend(self.deltas[-1])
                if whole.finish or not goes_on or is_lost():
                    break
        self.warning = buffer.warning and buffer.warning.text
        return whole

    def _chunks(self, job, batch):
        tokens, banned, is_last = list(job.kept), job.banned_next, False
        while not is_last:
            start = len(tokens)
            for _ in range(batch()):
                tokens += [
                    token for token in self.ranking(tokens) if token not in banned
                ][:1]
                banned = ()
                is_last = len(tokens) in (start, self.max_tokens) or tokens[-1] == END
                if is_last:
                    break
            logprobs = [
                PositionLogprobs(-position) for position in range(start, len(tokens))
            ]
            yield Chunk(tokens[start:], is_last, logprobs=logprobs)


def script(*steps):
    """Each step is a piece, or several in order of preference. Then the turn ends."""
    rankings = [
        [ID(as_bytes(each)) for each in (step if isinstance(step, tuple) else (step,))]
        for step in steps
    ]
    return lambda tokens: (
        rankings[len(tokens)] if len(tokens) < len(rankings) else [END]
    )


def as_bytes(piece):
    return piece if isinstance(piece, bytes) else piece.encode()


def random_model(seed, pieces):
    def ranking(tokens):
        rng = random.Random(hash((seed, *tokens)))
        candidates = [
            ID(piece)
            for piece in rng.choices(
                pieces, k=rng.choice([1, 6, 20, 20, 20, 20, 20, 20])
            )
        ]
        # So that some calls are valid.
        if tokens and PIECES[tokens[-1]] in CALL[::2] and rng.random() < 0.8:
            candidates.insert(0, ID(CALL[CALL.index(PIECES[tokens[-1]]) + 1]))
        return [END] * (rng.random() < 0.02) + candidates

    return ranking


def random_texts(rng, most, characters=CHARACTERS):
    return [
        "".join(rng.choices(characters, k=rng.randint(1, 4)))
        for _ in range(rng.randint(0, most))
    ]


def by_the_rule(case):
    """With no automaton: search the whole text after each token."""
    phrases = [phrase.casefold() for phrase in case.phrases]
    tokens, bans, shown = [], defaultdict(set), 0
    while len(tokens) < case.max_tokens and END not in tokens:
        allowed = [
            token for token in case.ranking(tokens) if token not in bans[tuple(tokens)]
        ]
        if not allowed:
            break
        tokens.append(allowed[0])
        texts = [
            TOKEN_BYTES.with_markers[token].decode().casefold() for token in tokens
        ]
        text, owners = (
            "".join(texts),
            [position for position, each in enumerate(texts) for _ in each],
        )
        if starts := [text.find(phrase) for phrase in phrases if phrase in text]:
            position = max(owners[min(starts)], shown)
            bans[tuple(tokens[:position])].add(tokens[position])
            del tokens[position:]
        else:
            begun = [
                owners[i]
                for i in range(len(text))
                if any(each.startswith(text[i:]) for each in phrases)
            ]
            shown = max(shown, min(begun, default=len(tokens)))
    return tokens


@pytest.mark.parametrize("seed", range(4))
def test_it_goes_back_to_where_the_earliest_phrase_began_and_bans_there_only(seed):
    rng, rewinds = random.Random(seed), 0
    for _ in range(100):
        case = Case(random_model(rng.random(), WORDS), random_texts(rng, 8))
        assert case.run(lambda: rng.randint(1, 9)).tokens == by_the_rule(case)
        rewinds += len(case.rewinds)
    assert rewinds > 300


@pytest.mark.parametrize("seed", range(4))
def test_no_phrase_shows_and_no_batching_or_lost_replica_changes_the_reply(seed):
    rng, calls, warnings = random.Random(seed), 0, 0
    for _ in range(150):
        split = replace(
            SPLIT,
            thought=rng.choice(["open", *["possible"] * 4]),
            thinks_first=rng.random() < 0.5,
        )
        case = Case(
            random_model(
                rng.random(), [*WORDS * 2, *FRAGMENTS, *MARKERS, *CALL[::2] * 2]
            ),
            phrases=random_texts(rng, 8, CHARACTERS + '"<k\n'),
            stops=[stop for stop in random_texts(rng, 2) if len(stop) > 1],
            split=rng.choice([None, split, split]),
            budget=rng.choice(
                [None, ThoughtBudget(rng.randint(0, 5), [ID(b"</think>")], split)]
            ),
            max_rewinds=rng.choice([3, 1000, 1000]),
        )
        calm, warning = case.run(), case.warning
        assert not any(
            phrase.casefold() in calm.text.casefold() for phrase in case.phrases
        )
        assert calm.finish.completion_tokens == len(calm.tokens) <= case.max_tokens
        assert (
            b"".join(each.piece for each in calm.logprobs).decode(errors="replace")
            == calm.text
            or case.split
        )
        rough = case.run(
            lambda: rng.choice([1, 2, 7, 100]), is_lost=lambda: rng.random() < 0.3
        )
        for field in ("text", "reasoning", "tokens", "logprobs", "finish"):
            assert getattr(rough, field) == getattr(calm, field)
        assert [call.arguments for call in rough.calls] == [
            call.arguments for call in calm.calls
        ]
        assert case.warning == warning
        calls += len(calm.calls)
        warnings += bool(warning)
    assert calls
    assert 0 < warnings < 100


def test_only_tokens_that_could_still_become_a_phrase_are_held():
    case = Case(script("s", "b a", "B", "é", "a", "s"), ["ABA", "zebra"])
    case.run()
    assert [delta.text for delta in case.deltas] == ["s", "", "", "b aBé", "", "as", ""]


@pytest.mark.parametrize(
    ("steps", "phrases", "answer"),
    [
        ([("b a", "é"), "B"], ["ab"], "éB"),
        ([("aBa", "é")], ["b"], "é"),
        ([("a", "é"), ("s", "A"), "B"], ["sb", "asb"], "éAB"),
        (["a", ("s", "é"), "B", "a"], ["sb", "asba"], "aéBa"),
        ([("a", "é"), "b", "a", "s"], ["ab"], "ébas"),
        ([("ß", "a"), ("SS", "b")], ["ss"], "ab"),
        ([(b"\xc3", "a"), (b"\x89a",)], ["e\u0301"], "a\ufffda"),
        ([("a", "s"), "<pad>", "b"], ["ab"], "sb"),
        ([(b"\xc3", "a")], ["\ufffd"], "a"),
        (["a", ("s", "b", "é"), "B"], ["ab", "sb"], "aéB"),
    ],
    ids=[
        "begins inside a token",
        "lies inside a token",
        "the earliest of two",
        "a longer one is unfinished",
        "banned at one position only",
        "folding changes the length",
        "bytes of an accent",
        "around a silent token",
        "half a character at the end",
        "begins in a token that was sent",
    ],
)
def test_phrase(steps, phrases, answer):
    case = Case(script(*steps), phrases)
    assert (case.run().text, case.warning) == (answer, None)


def test_thoughts_and_arguments_are_left_alone_and_do_not_wait():
    case = Case(
        script(
            "a", "<think>", "ab", "</think>", *CALL[:2], "ab", *CALL[2:], ("b", "s")
        ),
        ["ab"],
        split=SPLIT,
    )
    reply = case.run()
    assert (reply.reasoning, reply.calls[0].arguments, reply.text) == (
        "ab",
        {"x": "ab"},
        "as",
    )
    assert (case.deltas[2].reasoning, case.deltas[8].calls) == ("ab", reply.calls)


def test_a_broken_call_is_answer():
    steps = script("s", *CALL[:2], ("ab", "B"), "a", "</tool_call>")
    assert Case(steps, ["ab"], split=SPLIT).run().text == f"s{CALL[1].decode()}Ba"
    cut_off = Case(steps, ["ab"], split=SPLIT, max_tokens=5)
    assert (cut_off.run().text, cut_off.rewinds) == ("s" + CALL[1].decode(), [])
    assert "unfinished end" in cut_off.warning


def test_a_stop_hides_a_phrase_that_it_covers():
    for steps in (["s", "aBa"], ["s", "a", "B", "a"]):
        case = Case(script(*steps), ["aba"], stops=["aB"])
        assert (case.run(lambda: 9).text, case.rewinds) == ("s", [])


def test_a_phrase_inside_a_stop_does_not_break_the_stop():
    stopping = Case(script("s", "\n", ("ab", "é"), "B", "s"), ["ab"], stops=["\nabB"])
    assert (stopping.run().text, stopping.rewinds) == ("s", [])
    assert (
        Case(script("s", "\n", ("ab", "é"), "s"), ["ab"], stops=["\nabB"]).run().text
        == "s\nés"
    )


def test_a_long_reply_goes_back_as_a_short_one_does():
    steps = script("<think>", *"s" * 300, "</think>", *"s" * 300, ("a", "é"), "b")
    assert (
        Case(steps, ["ab"], split=SPLIT, max_tokens=999).run().text == "s" * 300 + "éb"
    )


def test_it_ends_with_a_warning_when_candidates_or_rewinds_run_out():
    steps = script("s", ("a", "A", "ab", "b"), "s")
    for case, reason in (
        (Case(steps, ["a", "b"]), "no other token"),
        (Case(steps, ["a"], max_rewinds=2), "2 times"),
    ):
        reply = case.run()
        assert (reply.text, reply.finish.reason, reply.finish.completion_tokens) == (
            "s",
            "length",
            1,
        )
        assert reason in case.warning
    assert Case(steps, ["a"], max_rewinds=3).run().text == "sbs"


def under_budget(tokens, *steps, label=b"", **more):
    split = replace(SPLIT, thought_label=label)
    case = Case(
        script(*steps),
        split=split,
        budget=ThoughtBudget(tokens, [ID(b"</think>")], split),
        **more,
    )
    reply = case.run()
    return reply.reasoning, reply.text, len(case.rewinds)


def test_the_budget_counts_the_thought_without_its_markers_and_label():
    assert under_budget(2, "<think>", "a", "b", "s", "é") == ("ab", "é", 1)
    assert under_budget(2, "<think>", "a", "b", "</think>", "é") == ("ab", "é", 0)
    assert under_budget(0, "<think>", "a", "é") == ("", "é", 1)
    assert under_budget(1, "<think>", "s", "\n", "a", "b", "é", label=b"s\n") == (
        "a",
        "é",
        1,
    )
    assert under_budget(1, "<think>", "a", "b", "é", label=b"s\n") == ("a", "é", 1)
    assert under_budget(2, "<think>", "a", "b", "s", "é", max_tokens=4) == ("ab", "", 1)


def test_the_budget_is_for_all_thoughts_and_a_spent_one_lets_none_open():
    assert under_budget(
        2, "<think>", "a", "</think>", "<think>", "b", "s", ("<think>", "é")
    ) == ("ab", "é", 2)


def test_a_model_that_keeps_opening_thoughts_meets_the_bound_on_rewinds():
    assert under_budget(0, "<think>", "a", *[("<think>", "é")] * 9, max_rewinds=3) == (
        "",
        "ééé",
        4,
    )


def test_the_budget_breaks_no_character_and_no_argument():
    assert under_budget(1, "<think>", b"a\xf0\x9f", b"\xa6", b"\x80", "b", "é") == (
        "a🦀",
        "é",
        1,
    )
    assert under_budget(0, *CALL[:2], "<think>", "a", "b", *CALL[2:]) == ("", "", 0)
