"""Ways to say the same conversation in another shape.

`fitting.py` picks those that a template needs. Each takes time in proportion to the
chat, and returns the chat as it was if it has no reason to change it.
"""

import hashlib
import json
import re
import string
from collections import defaultdict, deque
from collections.abc import Callable
from itertools import count, groupby

from drystream.core.json_schema.drafts import without
from drystream.core.messages import Json

Messages = list[Json]
Rewrite = Callable[[Messages], Messages]

_THOUGHT = "reasoning_content"
_ID_LENGTH = 9
_ID_CHARACTERS = string.ascii_letters + string.digits
_SHORT_ID = re.compile(f"[{_ID_CHARACTERS}]{{{_ID_LENGTH}}}")


def _each_message(change: Callable[[Json], Json]) -> Rewrite:
    return lambda messages: [change(message) for message in messages]


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def is_instruction(message: Json) -> bool:
    return message["role"] in ("system", "developer")


def _has_thought(message: Json) -> bool:
    return message["role"] == "assistant" and bool(message.get(_THOUGHT))


def _short_id(call_id: str) -> str:
    """It depends on the ID alone, so that a chat keeps its prefix as it grows."""
    if _SHORT_ID.fullmatch(call_id):
        return call_id
    digest = hashlib.blake2b(call_id.encode(), digest_size=_ID_LENGTH).digest()
    return "".join(_ID_CHARACTERS[byte % len(_ID_CHARACTERS)] for byte in digest)


@_each_message
def short_ids(message: Json) -> Json:
    if message["role"] == "tool":
        return message | {"tool_call_id": _short_id(message.get("tool_call_id", ""))}
    if "tool_calls" in message:
        calls = [call | {"id": _short_id(call["id"])} for call in message["tool_calls"]]
        return message | {"tool_calls": calls}
    return message


def ids_with_names(messages: Messages) -> Messages:
    """For a template that shows a call's tool only in its ID, as Kimi K2's does."""
    numbers = count()
    new_ids: dict[str, str] = {}
    rewritten = []
    for message in messages:
        if message["role"] == "tool":
            old_id = message.get("tool_call_id", "")
            message = message | {"tool_call_id": new_ids.get(old_id, old_id)}
        elif "tool_calls" in message:
            calls = []
            for call in message["tool_calls"]:
                new_id = f"functions.{call['function']['name']}:{next(numbers)}"
                new_ids[call["id"]] = new_id
                calls.append(call | {"id": new_id})
            message = message | {"tool_calls": calls}
        rewritten.append(message)
    return rewritten


def results_in_call_order(messages: Messages) -> Messages:
    """For a template in which only its position tells whose result it is."""
    positions: dict[str, int] = {}
    rewritten: Messages = []
    for is_result, group in groupby(messages, lambda each: each["role"] == "tool"):
        run = list(group)
        if not is_result:
            calls = run[-1].get("tool_calls", [])
            positions = {call["id"]: index for index, call in enumerate(calls)}
        elif all(result.get("tool_call_id") in positions for result in run):
            run.sort(key=lambda result: positions[result["tool_call_id"]])
        rewritten += run
    return rewritten


@_each_message
def arguments_as_text(message: Json) -> Json:
    if "tool_calls" not in message:
        return message
    calls = []
    for call in message["tool_calls"]:
        arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False)
        calls.append(call | {"function": call["function"] | {"arguments": arguments}})
    return message | {"tool_calls": calls}


@_each_message
def null_beside_calls(message: Json) -> Json:
    if "tool_calls" in message:
        return message | {"content": None}
    return message


@_each_message
def blank_for_empty_answers(message: Json) -> Json:
    is_answer = message["role"] == "assistant" and "tool_calls" not in message
    if is_answer and not message["content"]:
        return message | {"content": " "}
    return message


def thought_under(key: str) -> Rewrite:
    def rename(message: Json) -> Json:
        if _has_thought(message):
            return message | {key: message[_THOUGHT]}
        return message

    return _each_message(rename)


@_each_message
def thought_as_block(message: Json) -> Json:
    if not _has_thought(message):
        return message
    blocks = [{"type": "thinking", "thinking": message[_THOUGHT]}]
    if message["content"]:
        blocks.append({"type": "text", "text": message["content"]})
    return message | {"content": blocks}


@_each_message
def text_into_thought(message: Json) -> Json:
    if "tool_calls" in message and _has_thought(message):
        thought = paragraphs(message[_THOUGHT], message["content"])
        return message | {"content": "", _THOUGHT: thought}
    return message


@_each_message
def calls_as_text(message: Json) -> Json:
    if "tool_calls" not in message:
        return message
    texts = [message["content"]]
    for call in message["tool_calls"]:
        function = json.dumps(call["function"], ensure_ascii=False)
        texts.append(f"Tool call: {function}")
    return without(message, "tool_calls") | {"content": paragraphs(*texts)}


def _result_as_question(result: Json) -> Json:
    """The label keeps a tool's words from passing for the user's."""
    return {"role": "user", "content": f"Tool result: {result['content']}"}


@_each_message
def results_as_questions(message: Json) -> Json:
    if message["role"] == "tool":
        return _result_as_question(message)
    return message


def _uncalled_results_as_questions(
    messages: Messages, roles_that_end_calls: tuple[str, ...]
) -> Messages:
    rewritten = []
    follows_call = False
    for message in messages:
        if "tool_calls" in message:
            follows_call = True
        elif message["role"] in roles_that_end_calls:
            follows_call = False
        if message["role"] == "tool" and not follows_call:
            rewritten.append(_result_as_question(message))
        else:
            rewritten.append(message)
    return rewritten


def orphans_as_questions(messages: Messages) -> Messages:
    """For results that have had no call since the last answer."""
    return _uncalled_results_as_questions(messages, ("assistant",))


def late_results_as_questions(messages: Messages) -> Messages:
    """Also for results that a question parts from their call."""
    return _uncalled_results_as_questions(messages, ("assistant", "user"))


def text_before_calls(messages: Messages) -> Messages:
    rewritten = []
    for message in messages:
        if "tool_calls" in message and message["content"].strip():
            rewritten.append(without(message, "tool_calls"))
            rewritten.append(without(message, _THOUGHT) | {"content": ""})
        else:
            rewritten.append(message)
    return rewritten


def text_before_answered_calls(messages: Messages) -> Messages:
    """For a template that takes the text for a thought, and drops it at an answer."""
    answers = [x for x, each in enumerate(messages) if speaker_of(each) == "assistant"]
    last = answers[-1] if answers else 0
    return text_before_calls(messages[:last]) + messages[last:]


def one_call_at_a_time(messages: Messages) -> Messages:
    exchanges: list[Messages] = []
    for message in messages:
        if exchanges and message["role"] == "tool":
            exchanges[-1].append(message)
        else:
            exchanges.append([message])
    rewritten: Messages = []
    for first, *results in exchanges:
        rewritten += _in_pairs(first, results)
    return rewritten


def _in_pairs(message: Json, results: Messages) -> Messages:
    """Each call is followed by the result with its ID.

    A call that has none takes the next result whose ID is no call's.
    """
    calls = message.get("tool_calls", [])
    if len(calls) < 2:
        return [message, *results]
    ids = {call["id"] for call in calls}
    matched: defaultdict[str, deque[Json]] = defaultdict(deque)
    unmatched: deque[Json] = deque()
    for result in results:
        if result.get("tool_call_id") in ids:
            matched[result["tool_call_id"]].append(result)
        else:
            unmatched.append(result)

    # Calls may share an ID, and one call may have several results. The last call with
    # an ID takes the rest of them.
    last_with_id = {call["id"]: index for index, call in enumerate(calls)}
    pairs = []
    for index, call in enumerate(calls):
        pairs.append(message | {"tool_calls": [call]})
        message = {"role": message["role"], "content": ""}
        own = matched[call["id"]]
        if own and index == last_with_id[call["id"]]:
            pairs += own
        elif own:
            pairs.append(own.popleft())
        elif unmatched:
            pairs.append(unmatched.popleft())
    return [*pairs, *unmatched]


def speaker_of(message: Json) -> str | None:
    """Calls and their results are no one's turn."""
    if message["role"] in ("user", "assistant") and "tool_calls" not in message:
        return str(message["role"])
    return None


def _joined(messages: Messages) -> Json:
    contents = [message["content"] for message in messages]
    thoughts = [message.get(_THOUGHT, "") for message in messages]
    joined = messages[0] | {"content": paragraphs(*contents)}
    if thought := paragraphs(*thoughts):
        joined[_THOUGHT] = thought
    return joined


def alternating_turns(messages: Messages) -> Messages:
    """Joins one speaker's neighbouring messages.

    A speaker who was passed over gets an empty turn.
    """
    rewritten: Messages = []
    due = "user"
    for speaker, run in groupby(messages, speaker_of):
        if speaker is None:
            rewritten += run
            continue
        if speaker != due:
            rewritten.append({"role": due, "content": ""})
        rewritten.append(_joined(list(run)))
        due = "assistant" if speaker == "user" else "user"
    return rewritten


def system_into_last_question(messages: Messages) -> Messages:
    """For a template that prints the system message only with a final question."""
    system, *rest = messages
    questions = [
        index for index, message in enumerate(rest) if message["role"] == "user"
    ]
    if system["role"] != "system" or not questions or rest[-1]["role"] == "user":
        return messages
    last = questions[-1]
    content = paragraphs(system["content"], rest[last]["content"])
    rest[last] = rest[last] | {"content": content}
    return rest
