"""Carries every dialect's `enable_thinking` and effort to what a template reads."""

from collections.abc import Iterator

from drystream.core.json_schema.drafts import without
from drystream.core.messages import EFFORTS, Json
from drystream.resolver.chat.probe import Probe

USUAL = "enable_thinking"
EFFORT = "reasoning_effort"
_ALIAS = "thinking"
# Other templates' switches, each with its values for off and on.
_OTHER_SWITCHES: dict[str, tuple[object, object]] = {
    _ALIAS: (False, True),
    "thinking_mode": ("disabled", "enabled"),
    "thinking_budget": (0, -1),
}
_EFFORTS_FOR_OFF = ("none", "no_think")
_MADE_UP_EFFORT = "zqeffort"
_LEVELS = EFFORTS[1:]
_COMMON_LEVELS = ["medium", "high", "low"]


def agreeing_with(asked: Json, defaults: Json) -> Json:
    """Leaves out the defaults that contradict a request's wish for a thought or none.

    The two may turn different switches, so one would not simply replace the other.
    """
    wishes = {_turns_on(*variable) for variable in asked.items()} - {None}
    if not wishes:
        return defaults
    return {
        name: value
        for name, value in defaults.items()
        if _turns_on(name, value) in (None, *wishes)
    }


def _turns_on(name: str, value: object) -> bool | None:
    """None for a variable that is no switch."""
    if name == EFFORT:
        return value not in _EFFORTS_FOR_OFF
    if name in _OTHER_SWITCHES:
        return value != _OTHER_SWITCHES[name][0]
    return bool(value) if name == USUAL else None


def _obeys(probe: Probe, switch: str) -> bool:
    off, on = _OTHER_SWITCHES.get(switch, (False, True))
    return probe.opening(**{switch: on}) != probe.opening(**{switch: off})


def _prompt(probe: Probe, effort: str) -> str:
    return probe.opening(**{EFFORT: effort, USUAL: True, _ALIAS: True})


def _prints_any_effort(probe: Probe) -> bool:
    """That tells nothing about the model. Those that we know take the common levels."""
    return _MADE_UP_EFFORT in _prompt(probe, _MADE_UP_EFFORT)


def _switching_efforts(probe: Probe) -> dict[bool, str]:
    """The efforts that stand for off and on, where the template's default does not."""
    if _prints_any_effort(probe):
        return {False: "low"}
    word = max(_EFFORTS_FOR_OFF, key=lambda each: bool(_prompt(probe, each)))
    off = _prompt(probe, word)
    on = _prompt(probe, "high")
    if not off or not on or off == on:
        return {}
    if off == probe.opening():
        return {True: "high"}
    return {False: word}


def _known_levels(probe: Probe, is_off_by_default: bool) -> list[str]:
    if _prints_any_effort(probe):
        return _COMMON_LEVELS
    otherwise = _prompt(probe, _MADE_UP_EFFORT)
    levels = [each for each in _LEVELS if _prompt(probe, each) not in ("", otherwise)]
    if levels and otherwise and not is_off_by_default:
        # What it does for any other word is a level too, which it does not name.
        levels += [each for each in _COMMON_LEVELS if each not in levels][:1]
    return levels


def _nearest(effort: str, levels: list[str]) -> str:
    """Of two that are as near, it takes the higher."""

    def distance(level: str) -> float:
        return abs(_LEVELS.index(level) - _LEVELS.index(effort) - 0.1)

    return min(levels, key=distance)


class ThinkingSwitch:
    def __init__(self, probe: Probe) -> None:
        reads_usual = _obeys(probe, USUAL)
        others = (switch for switch in _OTHER_SWITCHES if _obeys(probe, switch))
        self._other_switch = next(others, "")
        self._needs_alias = bool(self._other_switch) and not reads_usual
        self._efforts: dict[bool, str] = {}
        if not (reads_usual or self._other_switch):
            self._efforts = _switching_efforts(probe)
            if self._efforts:
                self._other_switch = EFFORT
        self._levels = _known_levels(probe, is_off_by_default=True in self._efforts)
        self.exists = reads_usual or bool(self._other_switch)

    def adapt(self, variables: Json) -> Json:
        """A client that sets the template's own switch keeps its value.

        The exception is an effort of `none`, which means off.
        """
        effort = variables.get(EFFORT, "none")
        if self._levels and effort in _LEVELS:
            variables = variables | {EFFORT: _nearest(effort, self._levels)}
        wanted = variables.get(USUAL)
        if not isinstance(wanted, bool):
            return variables
        if self._needs_alias:
            value = _OTHER_SWITCHES[self._other_switch][wanted]
            return {self._other_switch: value} | variables
        if wanted in self._efforts and effort == "none":
            return variables | {EFFORT: self._efforts[wanted]}
        if effort == "none":
            # Some templates refuse that word, even while their switch is off.
            return without(variables, EFFORT)
        return variables

    def turned_off(self, variables: Json) -> Json:
        """Overrules the client, under whichever name it asked for a thought."""
        return without(variables, self._other_switch) | {USUAL: False}

    def unheard(self, variables: Json) -> Iterator[str]:
        """Those of the variables that ask for a thought in vain."""
        if variables.get(USUAL) and not self.exists:
            yield USUAL
        # A template with only a switch has one level, which is to think.
        has_a_level = self._levels or (self.exists and USUAL in variables)
        if variables.get(EFFORT, "none") != "none" and not has_a_level:
            yield EFFORT
