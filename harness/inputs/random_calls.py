"""Random calls as a release's own template writes them.

Each token is marked as structure or content.
"""

import json
import re
from functools import cache
from string import ascii_lowercase
from typing import NamedTuple

from drystream.core.messages import Chat
from drystream.families.markers import shared_start
from harness.clients import replies

_STRING = {"type": "string", "description": "Any."}
_PROPERTIES = {
    "path": _STRING,
    "text": _STRING,
    "limit": {"type": "integer", "description": "Any."},
    "rate": {"type": "number", "description": "Any."},
    "exact": {"type": "boolean", "description": "Any."},
    "tags": {"type": "array", "items": {"type": "string"}, "description": "Any."},
    "more": {"type": "object", "description": "Any."},
}
_SCHEMA = {"type": "object", "properties": _PROPERTIES}
TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "description": "A tool", "parameters": _SCHEMA},
    }
    for name in ("save", "find")
]
WORDS = [
    "ferry",
    " two words",
    "3.10",
    "true",
    "é🦀",
    "\n",
    " ",
    '"',
    "'",
    "\\",
    "\\n",
    *"{}[],:<>",
    ", note: ",
    "<b>",
]
_CONTENT = re.compile(
    "|".join(
        [
            *_PROPERTIES,
            "save|find|left|right|[Tt]rue|[Ff]alse|null|None|[-.0-9]|{}|\\[]",
        ]
    )
)
_OFF = {"enable_thinking": False}
_PLACE = re.compile(r"zq(\d+)qz")
_TAG = re.compile(r"<[^<>]+>")


def most_calls(release):
    """The templates of these families write one call in a turn."""
    return 1 if release in ("gpt-oss", "llama3.1", "own-harmony", "own-llama3") else 3


def markers_of(model):
    """The tokens of each marker, and each token that divides a call."""
    markers = model.resolver.facts.markers
    encode = model.resolver.facts.vocabulary.encode_bare
    whole = [markers.tokens_of(role, encode) for role in markers.spellings]
    return whole + [[token] for token in markers.punctuation.values()]


def fit_to(release, calls):
    """Elements have no types, so a value with no schema has to show its own."""

    def shown(value):
        if isinstance(value, dict):
            return {key: shown(entry) for key, entry in value.items()} or {"left": 0}
        if isinstance(value, list):
            return list(map(shown, value))
        return f"a{value}" if isinstance(value, str) else value

    for _, arguments in calls:
        if release == "minimax-m3" and "more" in arguments:
            arguments["more"] = shown(arguments["more"])
    return calls


def random_calls(chance, words, most):
    def text():
        return "".join(chance.choices(words, k=chance.randint(0, 4)))

    def anything(depth):
        options = [
            text,
            lambda: chance.randint(-9, 99),
            lambda: chance.choice([True, False]),
        ]
        options += [lambda: members(depth - 1), lambda: [anything(depth - 1)]] * bool(
            depth
        )
        return chance.choice(options)()

    def members(depth):
        return {
            key: anything(depth) for key in ("left", "right") if chance.random() < 0.7
        }

    def arguments():
        values = {
            "path": text(),
            "text": text(),
            "limit": chance.randint(-9, 999),
            "rate": chance.randint(1, 99) / 8,
            "exact": chance.choice([True, False]),
            "tags": [text() for _ in range(chance.randint(0, 2))],
            "more": members(2),
        }
        return {
            key: values[key]
            for key in chance.sample(list(values), chance.randint(0, 4))
        }

    return [
        [chance.choice(["save", "find"]), arguments()]
        for _ in range(chance.randint(1, most))
    ]


class Written(NamedTuple):
    tokens: list[int]
    structure: list[range]
    """Each token that is neither a name nor a value, and each tag of several tokens."""


def write(model, calls):
    strings = []
    skeleton = _PLACE.split(_reply_text(model, _with_places(calls, strings)))
    text = _reply_text(model, calls)
    tokens, structure = _close_of_thought(model), []
    for index, part in enumerate(skeleton):
        if index % 2:
            value = strings[int(part)]
            following = skeleton[index + 1]
            spellings = [json.dumps(value, ensure_ascii=False)[1:-1], value]
            part = next(each for each in spellings if text.startswith(each + following))
        else:
            structure += [
                range(len(tokens) + each.start, len(tokens) + each.stop)
                for each in _structure(model, part)
            ]
        tokens += model.tokens([part])
        text = text.removeprefix(part)
    assert not text
    return Written(
        tokens,
        [each for each in structure if not _leaves_a_valid_call(model, tokens, each)],
    )


@cache
def _must_think(model):
    chat = Chat(replies.HELLO, TOOLS, template_kwargs=_OFF)
    return model.resolver.facts.chat_encoder.render(chat).endswith("<think>\n")


def _close_of_thought(model):
    return model.tokens(["</think>"]) * _must_think(model)


def _leaves_a_valid_call(model, tokens, lost):
    """Sometimes no reader can tell that anything is missing.

    That is so where a value's edge spells the lost text, or its brackets.
    """
    before, text, after = (
        model.tokenizer.decode(part, skip_special_tokens=False)
        for part in (
            tokens[max(lost.start - 4, 0) : lost.start],
            tokens[lost.start : lost.stop],
            tokens[lost.stop :][:9],
        )
    )
    is_doubled = len(text) > 1 and (after.startswith(text) or before.endswith(text))
    if text.endswith(">") and re.match(rf"[\w.]*{re.escape(text)}", after):
        return True  # the tag has a longer name
    if text.startswith("<parameter") and re.match("</?minimax:tool_call>", after):
        return True  # the value ends the block
    return is_doubled or (re.match('"[]}]', text) and before.endswith(("}", "]")))


def _structure(model, skeleton):
    encoding = model.tokenizer.encode(skeleton)
    is_marker = model.resolver.facts.chat_encoder.control_ids.__contains__
    for index, (token, (start, end)) in enumerate(
        zip(encoding.ids, encoding.offsets, strict=True)
    ):
        text = skeleton[start:end]
        joins_two_numbers = (
            skeleton[start - 1 : start].isdigit() and skeleton[end : end + 1].isdigit()
        )
        if is_marker(token) or (
            text.strip() and not _CONTENT.search(text) and not joins_two_numbers
        ):
            yield range(index, index + 1)
    starts, ends = zip(*encoding.offsets, strict=True) if encoding.ids else ((), ())
    for tag in _TAG.finditer(skeleton):
        if (
            tag.start() in starts
            and tag.end() in ends
            and ends.index(tag.end()) > starts.index(tag.start())
        ):
            yield range(starts.index(tag.start()), ends.index(tag.end()) + 1)


def _with_places(calls, strings):
    def replace(value):
        if isinstance(value, dict):
            return {key: replace(entry) for key, entry in value.items()}
        if isinstance(value, list):
            return list(map(replace, value))
        if isinstance(value, str):
            strings.append(value)
            return f"zq{len(strings) - 1}qz"
        return value

    return [[name, replace(arguments)] for name, arguments in calls]


def _with_json(arguments):
    """For a template that would write a list or an object as Python prints it."""
    return {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in arguments.items()
    }


def _reply_text(model, calls):
    """From where the template's turn parts from its prompt, to before its end token."""
    facts = model.resolver.facts
    if "seed-oss" in model.folder.name:
        calls = [[name, _with_json(arguments)] for name, arguments in calls]
    past = [
        {
            "id": f"abcdefgh{letter}",
            "type": "function",
            "function": {"name": name, "arguments": arguments},
        }
        for letter, (name, arguments) in zip(ascii_lowercase, calls, strict=False)
    ]
    turn = {"role": "assistant", "content": "", "tool_calls": past}
    prompt = facts.chat_encoder.render(Chat(replies.HELLO, TOOLS, template_kwargs=_OFF))
    history = facts.chat_encoder.render(
        Chat(
            [*replies.HELLO, turn],
            TOOLS,
            template_kwargs=_OFF,
            add_generation_prompt=False,
        )
    )
    encoding = model.tokenizer.encode(history)
    shared = len(shared_start([model.tokenizer.encode(prompt).ids, encoding.ids]))
    ends = {*facts.end_tokens, facts.markers.handover}
    last = next(
        (i for i in range(shared, len(encoding.ids)) if encoding.ids[i] in ends), None
    )
    start = len(prompt) if history.startswith(prompt) else encoding.offsets[shared][0]
    if history[start - 1] == "<":
        start -= 1  # two tags in plain text begin alike
    return history[start : encoding.offsets[last][0] if last else None]
