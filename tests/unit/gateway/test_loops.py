"""The loop detector, fed with token IDs."""

import json
import lzma
import random
from functools import cache

import pytest
from vllm.sampling_params import RepetitionDetectionParams
from vllm.v1.core.sched.utils import check_sequence_repetition

from benchmarks.quality.detection import is_stuck
from drystream.config import LiveConfig
from drystream.core.messages import CycleLimit
from drystream.core.token_bytes import TokenBytes
from drystream.gateway.dialects.openai.chat import ChatRequest
from drystream.gateway.generation.loops.token_cycles import CycleReader
from drystream.resolver.settings.loops import asked_copies, stuck_calls
from harness.data import shared
from harness.inputs import random_calls
from harness.inputs.chats import assistant, call, result, user
from harness.inputs.repetitive_texts import KINDS
from harness.inputs.replay import Replay
from harness.tiny_models import models
from tests.unit.conftest import (
    RELEASES_BY_FORM,
    on_releases,
    read_request,
    resolver_for,
)

LINE = "The ferry waits by the river until the lamps come on.\n"
THINKING_OFF = {"chat_template_kwargs": {"enable_thinking": False}}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    model = models.qwen3(tmp_path_factory.mktemp("long"), context=2**16)
    model.resolver = resolver_for(model.folder)
    return model


@cache
def token_bytes_of(model):
    return TokenBytes(model.resolver.facts.token_table())


def play(model, script, batch=lambda: 64, again=None, **fields):
    """As a puppet does, it writes "x" for a banned token, and goes on with `script`.

    Once it has been turned back, it follows `again`, if that is given.
    """
    request = read_request(ChatRequest, {"on_loop": "stop"} | fields).to_request()
    replay = Replay(model.resolver.prepare(request), token_bytes_of(model))
    while not replay.reply.finish:
        job = replay.buffer.next_job()
        rest = [*script, model.end_token][len(job.kept) :]
        if rest[0] in job.banned_next:
            rest[0] = model.id("x")
        size = batch()
        while replay.add(rest[:size], last=size >= len(rest)):
            rest = rest[size:]
            size = batch()
        script = again or script
    return replay


def caught(replay):
    return [(loop.place, loop.action) for loop in replay.loops]


def numbered(form, count=200):
    return "".join(form.format(n) for n in range(1, count))


def shuffled():
    sentences = [
        "Wait, maybe the answer is the second one. ",
        "But that does not fit what the question says. ",
        "So I have to think about it once more. ",
        "Perhaps the first one is right after all. ",
    ]
    return "".join(random.Random(0).choices(sentences, k=200))


LOOPS = {
    "a line": LINE * 200,
    "sentences in any order": shuffled(),
    "a numbered list": numbered("{}. " + LINE),
    "a list on one line": numbered("{}. The moon is a good place to rest. "),
    "a word, with no clause": " very" * 2000,
    "a character": "!" * 9000,
    "zeros": "0, " * 4000,
    "emoji": "🦀" * 2000,
    "Chinese": "我们需要再检查一下这个答案。" * 200,
    "Russian": "Нужно ещё раз проверить этот ответ. " * 200,
    "a name that grows": "".join(f'"size{"_in_kb" * n}": 1, ' for n in range(60)),
    "a key": '{"size": 100, ' + '"size": 100, ' * 120,
    "code": "    x = f(x)\n    y = g(x)\n" * 500,
    "two alike lines of code": f"a = {'x + ' * 30}1\nb = {'x + ' * 30}1\n" * 60,
}


@pytest.mark.parametrize("kind", LOOPS)
def test_a_loop_is_ended_in_its_first_half(model, kind):
    text = LOOPS[kind]
    replay = play(model, model.tokens([text]))
    assert caught(replay) == [("answer", "ended")]
    assert replay.reply.finish.reason == "length"
    assert text[: len(text) // 2].startswith(replay.reply.text)
    assert replay.reply.text


@pytest.mark.parametrize("kind", KINDS)
def test_repeats_that_are_no_loops_pass_in_an_answer_and_in_a_call(model, kind):
    for request, text in KINDS[kind]():
        text = text[:12_000]
        arguments = json.dumps({"name": "save", "arguments": {"text": text}})
        for pieces in ([text], ["<tool_call>", arguments, "</tool_call>"]):
            fields = {"messages": [user(request)], "tools": random_calls.TOOLS}
            replay = play(model, model.tokens(pieces), **fields)
            assert caught(replay) == [], text[:200]


@pytest.mark.parametrize(("written", "is_loop"), [(9, False), (99, True)])
def test_short_equal_calls_are_a_loop_only_past_a_dozen(model, written, is_loop):
    one = json.dumps({"name": "find", "arguments": {"path": "deck/cards.txt"}})
    script = model.tokens(["<tool_call>", one, "</tool_call>"] * written)
    replay = play(model, script, tools=random_calls.TOOLS)
    assert caught(replay) == [("call", "ended")] * is_loop
    assert 9 <= len(replay.reply.calls) < 16


FOX = ["save", {"text": "A red fox in the snow, at dawn"}]


@on_releases([name for name in RELEASES_BY_FORM if random_calls.most_calls(name) > 1])
def test_no_family_makes_a_fourth_equal_call(release, name):
    model = release(name)
    fields = {"tools": random_calls.TOOLS} | THINKING_OFF
    three, four = (
        play(model, random_calls.write(model, [FOX] * count).tokens, **fields)
        for count in (3, 4)
    )
    assert (caught(three), len(three.reply.calls)) == ([], 3)
    assert caught(four) == [("call", "ended")]
    assert len(four.reply.calls) <= 3


@pytest.mark.parametrize(
    ("request_text", "made"),
    [
        ("Draw a fox.", 3),
        ("Fix #1234.", 3),
        ("Draw five foxes.", 5),
        ("Draw a fox, x4", 4),
        ("画5只狐狸", 5),
    ],
)
def test_equal_calls_may_be_as_many_as_the_user_counts(model, request_text, made):
    script = random_calls.write(model, [FOX] * 6).tokens
    fields = {"messages": [user(request_text)], "tools": random_calls.TOOLS}
    assert len(play(model, script, **fields).reply.calls) == made


def test_an_equal_call_may_follow_each_new_one(model):
    calls = [each for n in range(6) for each in (["find", {"path": f"{n}.py"}], FOX)]
    script = random_calls.write(model, calls).tokens
    replay = play(model, script, tools=random_calls.TOOLS)
    assert (caught(replay), len(replay.reply.calls)) == ([], 12)


FOLDER = "services/billing/reports/quarterly/templates/regions/north_of_the_river"


@pytest.mark.parametrize(
    "calls",
    [
        [["find", {"path": f"{FOLDER}.{n}"}] for n in range(6)],
        [["save", {"text": numbered("x{} = open(" + FOLDER + ")\n", 6)}]],
    ],
)
def test_good_calls_are_made_after_a_loop_in_the_answer(model, calls):
    script = model.tokens([LINE * 6]) + random_calls.write(model, calls).tokens
    replay = play(model, script, tools=random_calls.TOOLS, on_loop="recover")
    assert {place for place, _ in caught(replay)} == {"answer"}
    assert [[each.name, each.arguments] for each in replay.reply.calls] == calls


def test_a_call_that_is_drawn_again_may_not_go_on_with_a_counter(model):
    def written(text):
        return random_calls.write(model, [["save", {"text": text}]]).tokens

    notes = numbered("Note {}: As we all know " + LINE, 4)
    fields = {"tools": random_calls.TOOLS, "on_loop": "recover"}
    assert not play(model, written(notes), **fields).loops
    replay = play(model, written(LINE * 9), again=written(LINE * 2 + notes), **fields)
    assert caught(replay)[:2] == [("call", "banned")] * 2


def test_a_counter_is_no_excuse_once_the_answer_has_looped(model):
    notes = numbered("Note {}: As we all know " + LINE, 30)
    assert not play(model, model.tokens([notes]), on_loop="recover").loops
    replay = play(model, model.tokens([LINE * 6, notes]), on_loop="recover")
    assert caught(replay)[-1] == ("answer", "ended")


def test_blanks_are_a_loop_whatever_the_prompt_holds(model):
    messages = [user("Some text. " * 3000)]
    replay = play(model, model.tokens(['{"a":', "\n" * 9000]), messages=messages)
    assert caught(replay) == [("answer", "ended")]


@pytest.mark.parametrize(
    "messages",
    [
        [{"role": "system", "content": "Write each line 20 times."}, user(LINE)],
        [user("Write my line 20 times."), assistant("Which?"), user(LINE)],
    ],
)
def test_copies_can_be_asked_for_earlier_in_the_chat(model, messages):
    assert not play(model, model.tokens([LINE * 20]), messages=messages).loops


def test_copies_beyond_those_asked_for_are_a_loop(model):
    asking = [user(f"Write this 20 times: {LINE}")]
    replay = play(model, model.tokens([LINE * 200]), messages=asking)
    assert 20 < replay.reply.text.count(LINE) < 50


@pytest.mark.full
def test_real_traces(model):
    traces = lzma.decompress(shared("outside/reasoning_traces.jsonl.xz").read_bytes())
    in_time, finished = [], []
    for trace in map(json.loads, traces.splitlines()):
        if is_stuck(trace):
            reply = play(model, model.tokens([trace["text"]])).reply
            in_time.append(len(reply.reasoning) < 0.9 * len(trace["text"]))
        elif trace["finish_reason"] == "stop":
            finished.append(not play(model, model.tokens([trace["text"]])).loops)
    assert sum(in_time) >= 0.9 * len(in_time) > 0
    assert sum(finished) >= 0.99 * len(finished) > 0


@pytest.mark.parametrize("on_loop", ["stop", "recover"])
@pytest.mark.parametrize("others", [{}, {"banned_strings": ["lamps went"]}])
def test_the_result_does_not_depend_on_how_tokens_are_batched(model, on_loop, others):
    looping_call = json.dumps({"name": "save", "arguments": {"text": LINE * 9}})
    script = model.tokens(
        [
            *("<think>", shuffled()[:3000], "</think>", LINE * 7),
            *("<tool_call>", looping_call, "</tool_call>", LINE * 20),
        ]
    )
    fields = {"on_loop": on_loop, "tools": random_calls.TOOLS} | others
    chance = random.Random(0)
    results = []
    for batch in (lambda: 1, lambda: 10**6, lambda: chance.randint(1, 40)):
        replay = play(model, script, batch, **fields)
        results.append((replay.reply.tokens, replay.record.warnings(None)))
    assert results[0][1]
    assert results == [results[0]] * 3


def test_no_loop_is_caught_before_min_tokens(model):
    replay = play(model, model.tokens([LINE * 100]), min_tokens=300)
    assert 300 <= len(replay.reply.tokens) < 330


def test_a_recovery_that_proves_impossible_is_reported_as_an_end(model, monkeypatch):
    monkeypatch.setattr("harness.inputs.replay._LIMITS", LiveConfig(max_rewinds=0))
    replay = play(model, model.tokens([LINE * 9]), on_loop="recover")
    assert caught(replay) == [("answer", "ended")]


def test_a_loop_after_a_stop_is_not_reported(model):
    replay = play(model, model.tokens(["Done. END ", LINE * 100]), stop="END")
    assert (replay.reply.text, replay.loops) == ("Done. ", [])


@on_releases(RELEASES_BY_FORM)
def test_no_family_makes_a_looping_call_or_a_stuck_one(release, name):
    model = release(name)
    fields = {"tools": random_calls.TOOLS} | THINKING_OFF

    def played(text, **more):
        written = random_calls.write(model, [["save", {"text": text}]])
        return play(model, written.tokens, **fields, **more)

    looping = played(LINE * 12, min_tokens=1)
    assert (caught(looping), looping.reply.calls) == ([("call", "ended")], [])

    exchange = [
        assistant("", call("abcdefghi", "save", '{"text": "again"}')),
        result("abcdefghi", "The disk is full."),
    ]
    stuck = {"messages": [user("Save it."), *exchange * 3], "on_loop": "recover"}
    again = played("again", **stuck)
    assert (set(caught(again)), again.reply.calls) == ({("turns", "banned")}, [])
    another = played("something else", **stuck)
    assert (caught(another), len(another.reply.calls)) == ([], 1)


@pytest.mark.parametrize(
    ("request_text", "count"),
    [
        ("Write it 100 times.", 100),
        ("Say it 1,000 times", 1000),
        ("twenty-five times, please", 25),
        ("Two hundred copies", 200),
        ("a dozen more times", 12),
        ("Chorus (x8)", 8),
        ("Repeat it 30x", 30),
        ("写50遍", 50),
        ("Write 40 lines of it", 40),
        ("My file has 500 lines. Does it run on x86, at 1920x1080 or 80 x 24?", 1),
        ("What is 12 in 0x40? Sometimes I wonder.", 1),
    ],
)
def test_the_copies_that_a_request_asks_for(request_text, count):
    assert asked_copies(request_text) == count


def exchanges(*pairs):
    return [
        message
        for name, outcome in pairs
        for message in (assistant("", call("id", name, {})), result("id", outcome))
    ]


FAILS = ("test", "1 failed")


@pytest.mark.parametrize(
    ("history", "stuck"),
    [
        (exchanges(FAILS, FAILS), []),
        (exchanges(FAILS, FAILS, FAILS), ["test"]),
        (exchanges(*[("poll", f"{n}%") for n in range(9)]), []),
        (exchanges(FAILS, ("edit1", "ok"), FAILS, ("edit2", "ok"), FAILS), []),
        (exchanges(*[("read", "text"), FAILS] * 4), ["test", "read"]),
        (exchanges(FAILS, FAILS, FAILS, ("edit", "ok")), []),
        ([*exchanges(FAILS, FAILS, FAILS), assistant("No."), user("Again.")], []),
        ([*exchanges(FAILS, FAILS, FAILS), user("A reminder.")], ["test"]),
    ],
)
def test_a_call_is_stuck_only_while_nothing_new_happens(history, stuck):
    assert stuck_calls([user("Fix it."), *history]) == [(name, {}) for name in stuck]


def test_repetition_detection_ends_a_reply_where_vllms_would():
    chance = random.Random(0)
    for _ in range(300):
        longest = chance.randint(1, 6)
        limit = CycleLimit(chance.randint(2, 4), chance.randint(1, longest), longest)
        theirs = RepetitionDetectionParams(longest, limit.shortest, limit.copies)
        reader = CycleReader(limit, min_tokens=0)
        tokens = chance.choices(range(2), k=40)
        for position, token in enumerate(tokens):
            expected = check_sequence_repetition(tokens[: position + 1], theirs)
            assert bool(reader.read(token, position)) == expected
