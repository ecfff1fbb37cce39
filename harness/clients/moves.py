"""Requests of every kind that has state to carry over.

Also a way to read many streams through a fault.
"""

import json
import threading
from collections import defaultdict
from contextlib import contextmanager

import pytest

from harness.clients import replies
from harness.tiny_models.models import WEATHER

CHAT = "/v1/chat/completions"
TEXT = "/v1/completions"
LOOP = "Hello as the one world as the one world as the one world.\n"
_NAMES = {
    "type": "array",
    "items": {"type": "string", "pattern": "^[a-z]{20}$"},
    "minItems": 3,
    "maxItems": 3,
}


def sampled_requests(server, length=70):
    """For the `pieces` model.

    A few tokens are favoured, so that it repeats itself and the penalties matter.
    """
    favoured = {server.model.id(letter): 9 for letter in "abcdef"}
    plain = {
        "prompt": "abcabd" * 3,
        "max_tokens": length,
        "logit_bias": favoured,
        "ignore_eos": True,
    }
    greedy = plain | {"temperature": 0}
    seeded = plain | {"temperature": 1.5, "seed": 7}
    eager_to_end = {
        "logit_bias": favoured | {server.model.end_token: 50},
        "ignore_eos": False,
    }
    dry = {"dry_multiplier": 1, "dry_allowed_length": 1, "dry_sequence_breakers": []}
    penalties = {
        "presence_penalty": 0.7,
        "frequency_penalty": 0.3,
        "repeat_penalty": 1.1,
    }
    return {
        "greedy": (TEXT, greedy),
        "seeded, with logprobs and n": (
            TEXT,
            seeded | {"top_k": 5, "top_p": 0.9, "logprobs": 2, "n": 2},
        ),
        "penalties and DRY": (
            TEXT,
            seeded | penalties | dry | {"dry_scope": "reply", "dry_trace": True},
        ),
        "llama.cpp's stages": (
            TEXT,
            seeded | penalties | dry | {"xtc_probability": 0.5, "repeat_last_n": 20},
        ),
        "min_tokens": (TEXT, greedy | eager_to_end | {"min_tokens": length - 5}),
        "grammar": (TEXT, seeded | {"json_schema": _NAMES, "ignore_eos": False}),
        "banned phrases": (TEXT, seeded | {"banned_strings": ["ABC", "fed", "aaaa"]}),
    }


def _calling(server, city):
    call = f"<function=weather><parameter=city>{city}</parameter></function>"
    say = server.say("<tool_call>", call, "</tool_call>")
    return CHAT, {"messages": replies.HELLO, "tools": [WEATHER]} | say


def streamed_call(server):
    """A request whose call comes in pieces, and the value that they hold."""
    city = " ".join(map(str, range(200)))
    return _calling(server, f"a{city}"), f"a{city}"


def scripted_requests(server):
    long = " the one" * 35
    hello = {"messages": replies.HELLO}
    return {
        "in a thought": (CHAT, hello | server.say("<think>", long, "</think>", "Yes")),
        "under a budget": (
            CHAT,
            hello | server.say("<think>", long) | {"reasoning_budget": 60},
        ),
        "in a call": _calling(server, long),
        "in a loop": (
            CHAT,
            hello | server.say("<think>", LOOP * 7) | {"on_loop": "recover"},
        ),
    }


@contextmanager
def slowed(server, seconds):
    """Each step of the engine takes this much longer."""
    file = server.folder / "pause"
    file.write_text(str(seconds))
    try:
        yield
    finally:
        file.unlink()


class Stream:
    """Reads a stream of OpenAI's in the background."""

    def __init__(self, server, route, body):
        self.events_read = 0
        self.longest_keep_alive_run = 0
        self._events = []
        body = body | {"stream": True, "stream_options": {"include_usage": True}}
        self._thread = threading.Thread(target=self._read, args=(server, route, body))
        self._thread.start()

    def _read(self, server, route, body):
        keep_alives = 0
        with server.http.stream("POST", route, json=body) as response:
            for line in response.raise_for_status().iter_lines():
                if line.startswith(": keep-alive"):
                    keep_alives += 1
                    self.longest_keep_alive_run = max(
                        self.longest_keep_alive_run, keep_alives
                    )
                elif line.startswith("data: {"):
                    keep_alives = 0
                    self._events.append(json.loads(line.removeprefix("data: ")))
                    self.events_read += 1

    def result(self):
        """Each choice's parts by its index, and the usage."""
        self._thread.join()
        *events, last = self._events
        assert "usage" in last, last
        reply = defaultdict(lambda: defaultdict(list))
        for (choice,) in (event["choices"] for event in events):
            parts, delta = reply[choice["index"]], choice.get("delta", choice)
            for key in ("text", "content", "reasoning_content"):
                parts[key] += delta.get(key, "")
            for key in ("tokens", "token_logprobs"):
                parts[key] += (choice["logprobs"] or {}).get(key, [])
            parts["dry_trace"] += choice.get("dry_trace", [])
            parts["tool_calls"] += [
                call["function"] for call in delta.get("tool_calls", [])
            ]
            parts["finish_reason"] += filter(None, [choice["finish_reason"]])
        usage = {
            key: [last["usage"][key]] for key in ("prompt_tokens", "completion_tokens")
        }
        return {index: dict(parts) for index, parts in sorted(reply.items())} | {
            "usage": usage
        }


def assert_alike(reply, expected, name):
    """Logprobs may differ by rounding.

    A token that is read again as prompt goes through other kernels.
    """
    assert reply.keys() == expected.keys(), name
    for index, parts in expected.items():
        for key, value in parts.items():
            assert reply[index][key] == (
                pytest.approx(value, abs=1e-3) if key == "token_logprobs" else value
            ), name
