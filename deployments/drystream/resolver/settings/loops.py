"""What the gateway has to know of a request to tell a loop from what was asked for."""

import json
import re
from collections import Counter
from collections.abc import Iterator

from drystream.core.messages import Chat, Json, LoopRules, Request
from drystream.resolver.loading.model_facts import ModelFacts
from drystream.resolver.settings.output_rules import build_parser_settings
from drystream.resolver.settings.restrictions import why_no_budget

_STUCK_AFTER = 3
_ENDS_OF_REQUEST = 2000  # characters; between them lies a document, and no instruction
_END_OF_PROMPT = 500  # tokens

_SMALL = "two three four five six seven eight nine ten eleven twelve thirteen fourteen "
_SMALL += "fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBERS = {word: value for value, word in enumerate(_SMALL.split(), 2)}
_NUMBERS |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_FACTORS = {"dozen": 12, "hundred": 100, "thousand": 1000}
_NUMERAL = "|".join([r"\d[\d,]{0,8}", "one", *_NUMBERS, *_FACTORS])
_NUMBER = rf"(?<![a-z\d])((?:(?:{_NUMERAL})[\s-]?){{1,3}})(?:[a-z]+\s)?"
_COUNTS = [
    re.compile(pattern)
    for pattern in (
        rf"{_NUMBER}(?:times|copies|repetitions|mal|fois|veces|vezes|volte)\b",
        rf"{_NUMBER}(?:раз|[次遍回번]|[x×](?![a-z]|\s?\d))",
        rf"\b(?:write|repeat|print|give)\b[^.\n]{{0,30}}?{_NUMBER}(?:lines|rows)\b",
        r"(?<![a-z\d])(?<!\d )[x×](?!86|64)\s?(\d{1,6})",
    )
]
_COUNT_OF_THINGS = re.compile(rf"{_NUMBER}(?=[^\W\d])")


def loop_rules(facts: ModelFacts, request: Request, prompt: list[int]) -> LoopRules:
    close_tokens = []
    if not why_no_budget(request, facts.markers):
        close_tokens = facts.markers.thought_close(facts.vocabulary.encode_bare)
    source = request.source
    if isinstance(source, Chat):
        instructions = _instructions(source.messages)
        stuck = stuck_calls(source.messages) if source.tools else []
    else:
        end = facts.vocabulary.spell(prompt[-_END_OF_PROMPT:])
        instructions = end.decode(errors="replace")
        stuck = []
    return LoopRules(
        parser_settings=build_parser_settings(facts, request, prompt),
        close_tokens=close_tokens,
        asked_copies=asked_copies(instructions),
        asked_calls=_largest_number([*_COUNTS, _COUNT_OF_THINGS], instructions),
        stuck_calls=stuck,
    )


def _instructions(messages: list[Json]) -> str:
    """Both ends of the user's last two messages, and a short system message.

    An agent's long one has numbers that are about other things.
    """
    spoken = [messages[index]["content"] for index in _user_turns(messages)[-2:]]
    texts = [f"{x[:_ENDS_OF_REQUEST]}\n{x[-_ENDS_OF_REQUEST:]}" for x in spoken]
    for message in messages[:1]:
        if message["role"] == "system" and len(message["content"]) <= _ENDS_OF_REQUEST:
            texts.append(message["content"])
    return "\n".join(texts)


def _user_turns(messages: list[Json]) -> list[int]:
    """Agents add reminders of their own to a tool's result, in the user's name."""
    roles = ["", *(message["role"] for message in messages)]
    return [
        index
        for index in range(len(messages))
        if roles[index + 1] == "user" and roles[index] != "tool"
    ]


def asked_copies(instructions: str) -> int:
    """The largest number in a phrase such as "50 times", or 1."""
    return _largest_number(_COUNTS, instructions)


def _largest_number(patterns: list[re.Pattern[str]], instructions: str) -> int:
    text = instructions.lower()
    numbers = [number for pattern in patterns for number in pattern.findall(text)]
    return max([1, *map(_value_of, numbers)])


def _value_of(number: str) -> int:
    value = 0
    for numeral in re.findall(r"\w+", number.replace(",", "")):
        if numeral in _FACTORS:
            value = max(value, 1) * _FACTORS[numeral]
        elif numeral.isdecimal():
            value += int(numeral)
        else:
            value += _NUMBERS.get(numeral, 1)
    return value


def stuck_calls(messages: list[Json]) -> list[tuple[str, Json]]:
    """The calls that keep getting one result, while nothing new happens.

    So tests may be run again and again, as long as a new edit lies between the runs.
    """
    start = max(_user_turns(messages), default=0)
    seen: set[tuple[str, str]] = set()
    since_news: Counter[tuple[str, str]] = Counter()
    for exchange in _exchanges(messages[start:]):
        if exchange not in seen:
            seen.add(exchange)
            since_news.clear()
        since_news[exchange] += 1
    stuck = [call for (call, _), count in since_news.items() if count >= _STUCK_AFTER]
    return [tuple(json.loads(call)) for call in stuck]


def _exchanges(messages: list[Json]) -> Iterator[tuple[str, str]]:
    """Each call, as JSON, with its result."""
    calls: list[Json] = []
    for message in messages:
        if message["role"] == "assistant":
            calls = list(message.get("tool_calls", ()))
        elif message["role"] == "tool" and calls:
            named = (x for x in calls if x["id"] == message.get("tool_call_id"))
            call = next(named, calls[0])
            calls.remove(call)
            name_and_arguments = call["function"]["name"], call["function"]["arguments"]
            yield json.dumps(name_and_arguments, sort_keys=True), message["content"]
