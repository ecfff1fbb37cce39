"""Calls that put each argument between tags.

A value is not escaped, so it may hold any of those tags.
"""

import html
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import NamedTuple

from drystream.families.common.calls.parameter_types import (
    unfinished_value,
    value_of_text,
)
from drystream.families.common.calls.parameters import Parameters
from drystream.families.common.calls.reading import (
    ANY_BOUNDARY,
    BOUNDARIES,
    CLOSE,
    MARKERS,
    OPEN,
    SPACE,
    CallText,
    NeedsMoreText,
    ParsedCalls,
    with_member,
)
from drystream.families.common.calls.repairs import MISSING_TAG
from drystream.families.common.forms.form import (
    ArgumentTags,
    CallForm,
    head_pattern,
    pattern_of,
)
from drystream.families.common.segments import Call, Json

_LAST_TAG = re.compile(r"</(?P<name>[\w.-]++)>\s*+\Z")
_PLAIN_KEY = re.compile(r"[\w.-]++")
_LONGEST_INDENT = 32
_SHORTEST_REMNANT = 3


class _ArgumentLayout(NamedTuple):
    before_key: str
    before_value: str
    after_value: str

    @classmethod
    def of(cls, layout: str) -> "_ArgumentLayout":
        return cls(*re.split(r"\{key\}|\{value\}", layout))


@dataclass(frozen=True)
class Tagged(CallForm):
    argument: str
    """The layout of one, with `{key}`, `{value}` and perhaps `{type}`.

    Newlines beside the value are part of the tags.
    """
    other_arguments: tuple[str, ...] = ()
    """These are read too, but no grammar allows them."""
    types: tuple[str, ...] = ()
    """The words for `{type}`. The first is that of a string."""

    @property
    def values_have_own_lines(self) -> bool:
        return "\n{value}\n" in self.argument

    @property
    def tags(self) -> ArgumentTags:
        before_key, before_value, after_value = _ArgumentLayout.of(self.argument)
        own_line = "\n" * self.values_have_own_lines
        opening = _loosely(before_value.removesuffix(own_line)) + own_line
        closing = own_line + _loosely(after_value.removeprefix(own_line))
        placeholder = _loosely("{type}")
        before_string = opening.replace(placeholder, "".join(self.types[:1]))
        before_other = opening.replace(placeholder, f"({'|'.join(self.types[1:])})")
        close = after_value.strip()
        return ArgumentTags(before_key, close, before_string, before_other, closing)

    def bare_starts(self, closer: str) -> list[str]:
        starts = super().bare_starts(closer)
        if "{name}\n" in starts:
            # A name alone may be any word.
            starts.remove("{name}\n")
            starts += ["{name}" + tag for tag in (self.tags.before_key, closer)]
        return starts

    def read(self, source: CallText) -> ParsedCalls:
        calls: ParsedCalls = [_TaggedReader(source, self).read()]
        while source.peek() == "<":
            source.repairs.append("it shared its markers with another call")
            calls.append(_TaggedReader(source, self).read())
        return calls


def _loosely(piece: str) -> str:
    """A piece of a layout as a pattern that llguidance can read too."""
    return re.sub(r"[][\\.^$*+?{}|()]", r"\\\g<0>", piece).replace("\n", "\n?")


class _TagPatterns:
    """What a reader searches for."""

    def __init__(self, form: Tagged) -> None:
        layouts = list(map(_ArgumentLayout.of, (form.argument, *form.other_arguments)))
        self.close_texts = tuple({each.after_value.strip(): 0 for each in layouts})
        before_key = pattern_of(each.before_key for each in layouts)
        after_key = pattern_of(each.before_value.strip("\n") for each in layouts)
        after_key = after_key.replace(SPACE, r"\s*+")  # a marker here is in a value
        quote = '"' * any(each.before_key.endswith('"') for each in layouts)
        key = rf"(?P<key>[^<>\n{quote}{MARKERS}]+?)"
        opening = rf'{before_key}(?P<quoted>(?<="))?+{key}(?(quoted)(?=")){after_key}'
        close = pattern_of(self.close_texts)
        tail = re.escape(form.tail.strip())
        boundary = f"[{BOUNDARIES}]"
        self.head = head_pattern(form.heads)
        if tail:
            after_tail = f"{boundary}|{self.head.pattern}"
            last_tail = rf"{tail}{SPACE}{boundary}\Z"
        else:
            after_tail = boundary
            last_tail = rf"{CLOSE}\Z"
        self.open = re.compile(SPACE + opening)
        self.bare_open = re.compile(opening)
        self.close = re.compile(close)
        self.tail = re.compile(SPACE + tail) if tail else None
        fused = pattern_of([form.tags.close[:-1] + form.tags.before_key[1:]])
        # In XML, such an element has the closing tag of an argument.
        element = f"<{form.tags.close[2:-1]}"
        is_element = form.tags.before_key.startswith(element)
        self.namesake = re.compile(
            rf"{re.escape(element)}[\s>]" if is_element else "(?!)"
        )
        self.any_tag = re.compile(
            f"(?P<close>{close})|{opening}|(?P<call>{OPEN})|(?P<fused>{fused})"
        )
        self.end = re.compile(f"{SPACE}{tail}{SPACE}(?:{after_tail})")
        self.isolated_end = re.compile(rf"{SPACE}(?:{tail})?{SPACE}{boundary}\Z")
        self.last_tail = re.compile(last_tail)
        self.close_before_lost_key = re.compile(_before_lost_key(form, close))
        self.remnants = tuple(_remnants(self.close_texts))


_patterns_of = cache(_TagPatterns)


def _before_lost_key(form: Tagged, close: str) -> str:
    """A closing tag as it would look if the next value had lost its opening one."""
    before_key, before_value, after_value = _ArgumentLayout.of(form.argument)
    word = max(re.findall(r"\w*", before_key), key=len)
    remnant = rf"\n|[^\n]{{0,9}}(?:{word}|<=)"
    if form.values_have_own_lines:
        return rf"(?<=\n){close}\n(?:{remnant})"
    tags = re.findall(r"<[^<>]++>", before_key + before_value)
    if before_key in tags:
        # The key has tags of its own, and one of them would be left.
        return rf"{close}\s*+[^<\n]*+\s*+{pattern_of(tags)}"
    return rf"{close}(?:{remnant})" if after_value.endswith("\n") else close


def _remnants(tags: Iterable[str]) -> Iterator[str]:
    """What may be left of each tag once a run of its characters is lost."""
    for tag in tags:
        for start, end in combinations(range(len(tag) + 1), 2):
            remnant = tag[:start] + tag[end:]
            if len(remnant) >= _SHORTEST_REMNANT:
                yield remnant


class _TaggedReader:
    """Reads one call. Raises ValueError where the text has no reading, or two."""

    def __init__(self, source: CallText, form: Tagged) -> None:
        self._source = source
        self._form = form
        self._patterns = _patterns_of(form)
        self._name = source.expect(self._patterns.head)["name"]
        self._parameters = Parameters(source.tools.get(self._name, {}))
        self._arguments: Json = {}
        self._has_unclosed_value = False
        self._lost_keys = 0

    def read(self) -> Call:
        with self._source.inside(self._call_so_far):
            while opening := self._source.take(self._patterns.open):
                self._read_argument(opening)
            self._read_tail()
        if 0 < self._lost_keys <= self._count_absent_parameters():
            raise ValueError("a value may hold another, which lost its name")
        return self._source.call(self._name, self._arguments)

    def _call_so_far(self, arguments: Json | None) -> Call:
        return Call(self._name, arguments or self._arguments)

    def _read_argument(self, opening: re.Match[str]) -> None:
        key = self._key(opening)
        if key not in (opening["key"], html.unescape(opening["key"])):
            self._source.repairs.append("a parameter's name was in quotes")
        if self._has_run_into_its_value(key):
            raise ValueError("the opening tag may have lost its end")
        kind = opening.groupdict().get("type")
        is_string = kind == self._form.types[0] if kind in self._form.types else None
        with self._source.inside(lambda _: self._with_unfinished(key, is_string)):
            text = self._value_text(key)
        value, repairs = value_of_text(text, key, self._parameters, is_string)
        self._source.repairs += repairs
        if self._arguments.setdefault(key, value) != value:
            raise ValueError("a parameter has two values")

    def _has_run_into_its_value(self, key: str) -> bool:
        names = self._parameters.names
        if key in names or _PLAIN_KEY.fullmatch(key):
            return False
        return key.startswith(tuple(names - self._arguments.keys()))

    def _with_unfinished(self, key: str, is_string: bool | None) -> Json:
        text = self._source.take_certain_text()
        if self._form.values_have_own_lines:
            text = text.removeprefix("\n")
        value = unfinished_value(text, key, self._parameters, is_string)
        return with_member(self._arguments, key, value)

    def _count_absent_parameters(self) -> int:
        """A schema that names no parameter is taken to have room for one more."""
        if not self._parameters.names:
            return 1
        return len(self._parameters.names - self._arguments.keys())

    def _read_tail(self) -> None:
        source = self._source
        if not self._patterns.tail:
            source.expect_boundary()
        elif not source.take(self._patterns.tail):
            if source.peek() != CLOSE:
                raise ValueError("the call may not be complete")
            source.infer(MISSING_TAG)

    def _key(self, opening: re.Match[str]) -> str:
        key = opening["key"]
        for spelling in (key, html.unescape(key)):
            if spelling in self._parameters.names:
                return spelling
        return key.strip().strip("\"'")

    def _value_text(self, key: str) -> str:
        source = self._source
        patterns = self._patterns
        start = source.position
        depth = 0  # of the tags that the value itself opens
        call_opener = None
        last_close = start
        for tag in patterns.any_tag.finditer(source.text, start):
            if tag["call"]:
                call_opener = tag.start()
            elif tag["fused"]:
                self._lost_keys += 1
            elif not tag["close"]:
                if self._is_in_a_sentence(start, tag):
                    continue
                is_nested = depth > 0 or call_opener is not None
                if not is_nested and self._is_sibling(self._key(tag), key):
                    return self._unclosed_value(key, start, tag.start())
                if self._has_a_value(start, tag):
                    depth += 1
            elif depth:
                depth -= 1
            elif self._is_end_of_value(tag.end()):
                if self._is_in_next_call(start, call_opener, tag.start()):
                    break
                return self._closed_value(start, tag)
            elif self._has_unclosed_value:
                raise ValueError("this tag may close the earlier value")
            else:
                self._lost_keys += self._precedes_a_lost_key(tag, last_close)
                last_close = tag.end()
        if not source.is_isolated:
            raise NeedsMoreText
        tail = patterns.last_tail.search(source.text, start)
        if not tail:
            raise ValueError("the value may not be complete")
        return self._unclosed_value(key, start, tail.start())

    def _precedes_a_lost_key(self, close: re.Match[str], last_close: int) -> bool:
        text = self._source.text
        if self._patterns.namesake.search(text, last_close, close.start()):
            return False
        return bool(self._patterns.close_before_lost_key.match(text, close.start()))

    def _is_on_own_lines(self, start: int) -> bool:
        if not self._form.values_have_own_lines:
            return False
        return self._source.text.startswith("\n", start)

    def _is_in_a_sentence(self, start: int, tag: re.Match[str]) -> bool:
        """If this value began on a line of its own, so would the next one's tag."""
        if not self._is_on_own_lines(start):
            return False
        before = self._source.text[max(tag.start() - _LONGEST_INDENT, 0) : tag.start()]
        return not before.rstrip(" \t").endswith("\n")

    def _has_a_value(self, start: int, tag: re.Match[str]) -> bool:
        """If not, the tag is only named, and the next closing one is not its own."""
        if not self._is_on_own_lines(start):
            return True
        text = self._source.text
        if not text.startswith("\n", tag.end()):
            return False
        return not self._patterns.close.match(text, tag.end() + 1)

    def _is_in_next_call(self, start: int, opener: int | None, end: int) -> bool:
        """Whether the value has run on into another call, which is still open.

        It then holds a closer, an opener and a tool's name.
        """
        if opener is None:
            return False
        text = self._source.text
        head = self._patterns.head.match(text, opener + 1)
        if head is None or head["name"] not in self._source.tools:
            return False
        follows_a_closer = text[start:opener].rstrip().endswith(CLOSE)
        return follows_a_closer and CLOSE not in text[opener:end]

    def _is_sibling(self, other: str, key: str) -> bool:
        """Whether `other` is a parameter that this call has yet to give."""
        is_given = other == key or other in self._arguments
        return other in self._parameters.names and not is_given

    def _is_end_of_value(self, position: int) -> bool:
        text = self._source.text
        if self._patterns.open.match(text, position):
            return True
        if self._source.is_isolated:
            return bool(self._patterns.isolated_end.match(text, position))
        return bool(self._patterns.end.match(text, position))

    def _closed_value(self, start: int, close: re.Match[str]) -> str:
        text = self._trimmed(self._source.text[start : close.start()])
        endings = self._patterns.close_texts
        if self._form.values_have_own_lines:
            endings = tuple("\n" + tag for tag in endings)
        if text.endswith(endings) and not self._patterns.bare_open.search(text):
            raise ValueError("the closing tag may have been written twice")
        self._source.position = close.end()
        return text

    def _unclosed_value(self, key: str, start: int, end: int) -> str:
        source = self._source
        patterns = self._patterns
        text = source.text[start:end]
        if ANY_BOUNDARY.search(text) or patterns.any_tag.search(text):
            raise ValueError("the value could end in two places")
        source.position = end
        source.repairs.append(MISSING_TAG)
        self._has_unclosed_value = True
        last_tag = _LAST_TAG.search(text)
        if last_tag and f"<{last_tag['name']}" not in text:
            if last_tag["name"] not in (key, "parameter", "param"):
                raise ValueError("that tag may be the value's, or a misspelt end")
            return self._trimmed(text[: last_tag.start()])
        if text.rstrip().endswith(patterns.remnants):
            raise ValueError("that may be a part of the closing tag")
        if not self._form.values_have_own_lines:
            if self._tags_are_on_lines():
                return text.removesuffix("\n")
            return text
        if text.endswith(("\n\n", " ", "\t")):
            raise ValueError("the whitespace may be the value's, or the lost tag's")
        return self._trimmed(text)

    def _tags_are_on_lines(self) -> bool:
        """A release that puts a newline after each tag puts one after the head too."""
        head = self._patterns.head.match(self._source.text)
        return head is not None and self._source.text.startswith("\n", head.end())

    def _trimmed(self, text: str) -> str:
        if self._form.values_have_own_lines:
            return text.removeprefix("\n").removesuffix("\n")
        return text
