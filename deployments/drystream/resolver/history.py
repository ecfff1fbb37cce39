"""Fits past calls and thoughts to a template.

At startup the template gets one small conversation for each thing that a history can hold. Where it fails or loses a
word, the fewest rewrites that bring every word through are kept. So a template that needs none gets chats as they came.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations

from drystream.messages import Json
from drystream.resolver import reshape
from drystream.resolver.probe import ANSWER, QUESTION, TOOL_NAME, Probe
from drystream.resolver.reshape import Messages, Rewrite

_THOUGHT_FORMS = (reshape.thought_under("thinking"), reshape.thought_under("reasoning"), reshape.thought_as_block)
_CALL_FORMS = (reshape.short_ids, reshape.arguments_as_text, reshape.null_beside_calls)
# Rewrites that move text between messages come first, while every content is still a string.
_ORDER = (
    reshape.text_into_thought,
    reshape.text_before_calls,
    reshape.one_call_at_a_time,
    reshape.alternating_turns,
    reshape.system_into_last_question,
    *_THOUGHT_FORMS,
    reshape.blank_for_empty_answers,
    *_CALL_FORMS,
)

_SYSTEM = "zqsystem"
_REMARK = "zqremark"
_THOUGHT = "zqthought"
_VALUES = ("zqfirst", "zqsecond")


def _message(role: str, content: str) -> Json:
    return {"role": role, "content": content}


def _tool_loop(values: Sequence[str], **beside_calls: str) -> Messages:
    """A question, a call with each of the values, and the results."""
    calls, results = [], []
    for index, value in enumerate(values):
        call_id = f"call_{index:024}"
        function = {"name": TOOL_NAME, "arguments": {"key": value}}
        calls.append({"id": call_id, "type": "function", "function": function})
        results.append(_message("tool", "done") | {"tool_call_id": call_id})
    return [_message("user", QUESTION), _message("assistant", "") | beside_calls | {"tool_calls": calls}, *results]


def _apply(rewrites: Iterable[Rewrite], messages: Messages) -> Messages:
    for rewrite in sorted(rewrites, key=_ORDER.index):
        messages = rewrite(messages)
    return messages


class History:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._rewrites: list[Rewrite] = []
        self._learn_calls()
        self._learn_thoughts()
        self._learn_turns()

    def adapt(self, messages: Messages) -> Messages:
        return _apply(self._rewrites, messages)

    def _learn_calls(self) -> None:
        value = _VALUES[0]
        if not self._learn(_tool_loop([value]), [value], _CALL_FORMS):
            return
        self._learn(_tool_loop(_VALUES), _VALUES, [reshape.one_call_at_a_time])

        remarked = _tool_loop([value], content=_REMARK)
        # A message more may upset a template only later, when it counts the turns.
        if self._shows([*remarked, _message("assistant", ANSWER)], [ANSWER], [reshape.text_before_calls]):
            self._learn(remarked, [value, _REMARK], [reshape.text_before_calls])

    def _learn_thoughts(self) -> None:
        before_call = _tool_loop(_VALUES[:1], reasoning_content=_THOUGHT)
        before_answer = [_message("user", QUESTION), _message("assistant", ANSWER) | {"reasoning_content": _THOUGHT}]
        if not self._learn(before_call, [_THOUGHT], _THOUGHT_FORMS):
            self._learn(before_answer, [_THOUGHT], _THOUGHT_FORMS)

        remarked = _tool_loop(_VALUES[:1], content=_REMARK, reasoning_content=_THOUGHT)
        self._learn(remarked, [_THOUGHT, _REMARK], [reshape.text_into_thought])

    def _learn_turns(self) -> None:
        question = _message("user", QUESTION)
        self._learn([question, _message("assistant", ""), question], [QUESTION], [reshape.blank_for_empty_answers])
        self._learn([question, _message("user", _REMARK)], [QUESTION, _REMARK], [reshape.alternating_turns])

        system = _message("system", _SYSTEM)
        if self._shows([system, question], [_SYSTEM]):
            self._learn([system, *_tool_loop(_VALUES[:1])], [_SYSTEM], [reshape.system_into_last_question])

    def _learn(self, messages: Messages, words: Sequence[str], options: Sequence[Rewrite]) -> bool:
        """Keeps the fewest of the options with which the prompt has all the words, and tells whether any will do."""
        for count in range(len(options) + 1):
            for chosen in combinations(options, count):
                if self._shows(messages, words, chosen):
                    self._rewrites += chosen
                    return True
        return False

    def _shows(self, messages: Messages, words: Sequence[str], extra: Sequence[Rewrite] = ()) -> bool:
        adapted = _apply([*self._rewrites, *extra], messages)
        text = self._probe.text(adapted, enable_thinking=True, thinking=True)
        # A template that does not know content blocks may print them as data.
        if reshape.thought_as_block in extra and (f"'{_THOUGHT}'" in text or f'"{_THOUGHT}"' in text):
            return False
        return all(word in text for word in words)
