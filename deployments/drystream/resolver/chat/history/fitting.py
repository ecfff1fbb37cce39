"""Fits a history's calls, thoughts, instructions and order of turns to a template.

At startup the template gets one small conversation for each thing that a history can
hold. Where it fails or loses a word, the fewest rewrites that bring every word through
are kept. So a template that needs none gets chats as they came.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import combinations, product

from drystream.core.messages import Json
from drystream.resolver.chat.history import instructions, openings, remarks, reshape
from drystream.resolver.chat.history.instructions import Place, recast
from drystream.resolver.chat.history.reshape import Messages, Rewrite
from drystream.resolver.chat.probe import (
    ANSWER,
    QUESTION,
    TOOL_DESCRIPTION,
    TOOL_NAME,
    Probe,
)

_THOUGHT_FORMS = (
    reshape.thought_under("thinking"),
    reshape.thought_under("reasoning"),
    reshape.thought_as_block,
)
_CALL_FORMS = (reshape.short_ids, reshape.arguments_as_text, reshape.null_beside_calls)
# Rewrites that move text between messages come first, while every content is still a
# string.
_ORDER = (
    *(recast("developer", "system", place) for place in Place),
    instructions.after_all_results,
    instructions.into_first,
    instructions.into_result,
    *(recast("system", "user", place) for place in Place),
    reshape.orphans_as_questions,
    reshape.late_results_as_questions,
    reshape.results_in_call_order,
    reshape.calls_as_text,
    reshape.results_as_questions,
    reshape.text_before_answered_calls,
    reshape.text_into_thought,
    reshape.text_before_calls,
    reshape.one_call_at_a_time,
    reshape.alternating_turns,
    reshape.system_into_last_question,
    *_THOUGHT_FORMS,
    reshape.blank_for_empty_answers,
    reshape.ids_with_names,
    *_CALL_FORMS,
)

_SYSTEM = "zqsystem"
_INSTRUCTION = "zqinstruction"
_CALLEE = "zqcallee"
_RESULT = "zqresult"
_REMARK = "zqremark"
_THOUGHT = "zqthought"
_VALUES = ("zqfirst", "zqsecond")
_THINKING = {"enable_thinking": True, "thinking": True}


def _message(role: str, content: str) -> Json:
    return {"role": role, "content": content}


def _tool_loop(values: Sequence[str], **beside_calls: str) -> Messages:
    """A question, a call with each of the values, and the results."""
    calls = []
    results = []
    for index, value in enumerate(values):
        call_id = f"call_{index:024}"
        function = {"name": TOOL_NAME, "arguments": {"key": value}}
        calls.append({"id": call_id, "type": "function", "function": function})
        results.append(_message("tool", _RESULT) | {"tool_call_id": call_id})
    return [
        _message("user", QUESTION),
        _message("assistant", "") | beside_calls | {"tool_calls": calls},
        *results,
    ]


def _chats_with_instruction(role: str, place: Place) -> list[Messages]:
    """Two chats: one ends as soon after the instruction as it can, and one goes on."""
    system = _message("system", _SYSTEM)
    instruction = _message(role, _INSTRUCTION)
    question, call, result = _tool_loop(_VALUES[:1])
    answer = _message("assistant", ANSWER)
    chat = {
        Place.FIRST: [instruction, question],
        Place.AFTER_FIRST: [system, instruction, question],
        Place.AFTER_QUESTION: [system, question, instruction],
        Place.AFTER_ANSWER: [system, question, answer, instruction],
        Place.AFTER_RESULT: [system, question, call, result, instruction],
        Place.BEFORE_RESULT: [system, question, call, instruction, result],
    }[place]
    if place is Place.AFTER_ANSWER:
        return [chat, [*chat, _message("user", _REMARK)]]
    return [chat, [*chat, answer, _message("user", _REMARK)]]


def _chats_without_first_question() -> list[Messages]:
    question, call, result = _tool_loop(_VALUES[:1])
    answer = _message("assistant", ANSWER)
    systems = [_message("system", _SYSTEM), _message("system", _INSTRUCTION)]
    heads = [systems[:count] for count in range(openings.MOST_INSTRUCTIONS + 1)]
    starts = [[answer], [call, result], [result]]
    ends: list[Messages] = [[], [answer], [question]]
    chats = heads[1:]
    for head, start, end in product(heads, starts, ends):
        chats.append(head + start + end)
    return chats


def _contents(messages: Messages) -> list[str]:
    return [message["content"] for message in messages]


def _rank(rewrite: Rewrite) -> int:
    if rewrite in _ORDER:
        return _ORDER.index(rewrite)
    return -1  # a missing question is judged by the chat as it came


def _apply(rewrites: Iterable[Rewrite], messages: Messages) -> Messages:
    for rewrite in sorted(rewrites, key=_rank):
        messages = rewrite(messages)
    return messages


class History:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._rewrites: list[Rewrite] = []
        self._call_opening: str | None = None
        self._learn_calls()
        self._learn_thoughts()
        self._learn_turns()
        self._learn_results()
        self._learn_system_messages()
        self._learn_developer_messages()
        self._learn_openings()
        lone_answer = probe.text([_message("assistant", QUESTION)])
        self._takes_anything_for_a_question = lone_answer == probe.opening()

    def render(
        self, messages: Messages, is_prefilled: bool, write: Callable[[Messages], str]
    ) -> str:
        """`write` runs the template."""
        if is_prefilled and self._takes_anything_for_a_question:
            opening = openings.opening_of(messages)
            if opening.first == opening.speaker == "assistant":
                messages = openings.with_empty_question(messages)

        def fit_and_write(messages: Messages) -> str:
            return write(self.fit(messages))

        if self._call_opening is None:
            return fit_and_write(messages)
        return remarks.render_with_remarks(fit_and_write, messages, self._call_opening)

    def fit(self, messages: Messages) -> Messages:
        return _apply(self._rewrites, messages)

    def _learn_calls(self) -> None:
        value = _VALUES[0]
        one_call = _tool_loop([value])
        if not self._learn(one_call, [value], _CALL_FORMS):
            # A model that is given tools would copy calls that are written as text,
            # and its family could not read them.
            if not self._probe.tools:
                as_text = [reshape.calls_as_text, reshape.results_as_questions]
                self._learn(one_call, [value], as_text)
            return
        self._learn(_tool_loop(_VALUES), _VALUES, [reshape.one_call_at_a_time])
        self._learn_ids()

        remarked = _tool_loop([value], content=_REMARK)
        # A message more may upset a template only later, when it counts the turns.
        answered = [*remarked, _message("assistant", ANSWER)]
        if self._shows(answered, [ANSWER], [reshape.text_before_calls]):
            self._learn(remarked, [value, _REMARK], [reshape.text_before_calls])
            self._learn(answered, [_REMARK], [reshape.text_before_answered_calls])
        if not self._shows(remarked, [_REMARK]):
            self._call_opening = remarks.opening_of_a_call(self._text, one_call)

    def _learn_ids(self) -> None:
        question, calls, first, second = _tool_loop(_VALUES)
        as_it_was = self._text([question, calls, first, second])
        if self._text([question, calls, second, first]) == as_it_was:
            self._rewrites.append(reshape.results_in_call_order)

        calls["tool_calls"][0]["function"]["name"] = _CALLEE
        self._learn(
            [question, calls, first, second], [_CALLEE], [reshape.ids_with_names]
        )

    def _learn_thoughts(self) -> None:
        before_call = _tool_loop(_VALUES[:1], reasoning_content=_THOUGHT)
        before_answer = [
            _message("user", QUESTION),
            _message("assistant", ANSWER) | {"reasoning_content": _THOUGHT},
        ]
        if not self._learn(before_call, [_THOUGHT], _THOUGHT_FORMS):
            self._learn(before_answer, [_THOUGHT], _THOUGHT_FORMS)

        remarked = _tool_loop(_VALUES[:1], content=_REMARK, reasoning_content=_THOUGHT)
        self._learn(remarked, [_THOUGHT, _REMARK], [reshape.text_into_thought])

    def _learn_turns(self) -> None:
        question = _message("user", QUESTION)
        self._learn(
            [question, _message("assistant", ""), question],
            [QUESTION],
            [reshape.blank_for_empty_answers],
        )
        self._learn(
            [question, _message("user", _REMARK)],
            [QUESTION, _REMARK],
            [reshape.alternating_turns],
        )

        system = _message("system", _SYSTEM)
        if self._shows([system, question], [_SYSTEM]):
            self._learn(
                [system, *_tool_loop(_VALUES[:1])],
                [_SYSTEM],
                [reshape.system_into_last_question],
            )

    def _learn_results(self) -> None:
        question, call, result = _tool_loop(_VALUES[:1])
        self._learn([question, call, result], [_RESULT], [reshape.results_as_questions])
        self._learn([question, result], [_RESULT], [reshape.orphans_as_questions])
        self._learn(
            [question, call, _message("user", _REMARK), result],
            [_RESULT],
            [reshape.late_results_as_questions],
        )

    def _learn_system_messages(self) -> None:
        for place in Place:
            self._learn_place("system", place, self._system_rewrites(place))

        # A template may invite a reply only where the very last message is the user's.
        asked, _ = _chats_with_instruction("system", Place.AFTER_QUESTION)
        uninvited = self._probe.text(
            [_message("user", QUESTION)], add_generation_prompt=False, **_THINKING
        )
        invited = self._probe.opening(**_THINKING)
        if uninvited and invited.startswith(uninvited):
            invitation = invited.removeprefix(uninvited)
            options = self._system_rewrites(Place.AFTER_QUESTION)
            self._learn(asked, [invitation], options)

    def _system_rewrites(self, place: Place) -> list[Rewrite]:
        """The options for a system message in that place, with the best first."""
        as_question = recast("system", "user", place)
        if place is Place.AFTER_FIRST:
            return [instructions.into_first, as_question]
        if place is Place.BEFORE_RESULT:
            return [instructions.after_all_results]
        if place is Place.AFTER_RESULT and self._question_ends_tool_loop():
            return [instructions.into_result, as_question]
        return [as_question]

    def _question_ends_tool_loop(self) -> bool:
        """Whether a question after a result has a cost.

        It may drop the thoughts so far, or need an empty answer before it.
        """
        if reshape.alternating_turns in self._rewrites:
            return True
        loop = _tool_loop(_VALUES[:1], reasoning_content=_THOUGHT)
        if not self._shows(loop, [_THOUGHT]):
            return False
        return not self._shows([*loop, _message("user", _REMARK)], [_THOUGHT])

    def _learn_developer_messages(self) -> None:
        for place in Place:
            as_system = recast("developer", "system", place)
            self._learn_place("developer", place, [as_system])

    def _learn_place(self, role: str, place: Place, options: Sequence[Rewrite]) -> None:
        for chat in _chats_with_instruction(role, place):
            self._learn(chat, _contents(chat), options)

    def _learn_openings(self) -> None:
        words = (
            _SYSTEM,
            _INSTRUCTION,
            QUESTION,
            ANSWER,
            _VALUES[0],
            _RESULT,
            TOOL_DESCRIPTION,
        )
        for chat in _chats_without_first_question():
            add_question = openings.question_for(openings.opening_of(chat))
            with_question = self._text(chat, [add_question])
            shown = [word for word in words if word in with_question]
            self._learn(chat, shown, [add_question])

    def _learn(
        self, messages: Messages, words: Sequence[str], options: Sequence[Rewrite]
    ) -> bool:
        """Keeps the fewest of the options with which the prompt has all the words.

        It returns whether any choice of them will do.
        """
        for count in range(len(options) + 1):
            for chosen in combinations(options, count):
                if self._shows(messages, words, chosen):
                    self._rewrites += chosen
                    return True
        return False

    def _shows(
        self, messages: Messages, words: Sequence[str], extra: Sequence[Rewrite] = ()
    ) -> bool:
        text = self._text(messages, extra)
        # A template that does not know content blocks may print them as data.
        is_quoted = f"'{_THOUGHT}'" in text or f'"{_THOUGHT}"' in text
        if reshape.thought_as_block in extra and is_quoted:
            return False
        return all(word in text for word in words)

    def _text(self, messages: Messages, extra: Sequence[Rewrite] = ()) -> str:
        rewritten = _apply([*self._rewrites, *extra], messages)
        return self._probe.text(rewritten, **_THINKING)
