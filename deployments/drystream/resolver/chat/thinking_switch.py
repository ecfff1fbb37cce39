"""Carries every dialect's `enable_thinking` to the variable that a template reads."""

from drystream.core.messages import Json
from drystream.resolver.chat.probe import Probe

_USUAL = "enable_thinking"
_ALIAS = "thinking"
_EFFORT = "reasoning_effort"
_MADE_UP_EFFORT = "zqeffort"


def _obeys(probe: Probe, switch: str) -> bool:
    return probe.opening(**{switch: True}) != probe.opening(**{switch: False})


def _efforts(probe: Probe) -> dict[bool, str]:
    """The efforts that stand for off and on, where the template's default does not."""

    def prompt(effort: str) -> str:
        return probe.opening(**{_EFFORT: effort})

    # A template that prints any word tells nothing about the model, and no such model
    # is known to take "none".
    if _MADE_UP_EFFORT in prompt(_MADE_UP_EFFORT):
        return {False: "low"}
    off = prompt("none")
    on = prompt("high")
    if not off or not on or off == on:
        return {}
    if off == probe.opening():
        return {True: "high"}
    return {False: "none"}


class ThinkingSwitch:
    def __init__(self, probe: Probe) -> None:
        reads_usual = _obeys(probe, _USUAL)
        reads_alias = _obeys(probe, _ALIAS)
        self._needs_alias = reads_alias and not reads_usual
        self._efforts: dict[bool, str] = {}
        self._other_switch = ""
        if reads_alias:
            self._other_switch = _ALIAS
        elif not reads_usual:
            self._efforts = _efforts(probe)
            if self._efforts:
                self._other_switch = _EFFORT

    def adapt(self, variables: Json) -> Json:
        """A client that sets the template's own variable keeps its value.

        The exception is an effort of `none`, which means off.
        """
        wanted = variables.get(_USUAL)
        if not isinstance(wanted, bool):
            return variables
        if self._needs_alias:
            return {_ALIAS: wanted} | variables
        if wanted in self._efforts and variables.get(_EFFORT, "none") == "none":
            return variables | {_EFFORT: self._efforts[wanted]}
        return variables

    def turned_off(self, variables: Json) -> Json:
        """Overrules the client, under whichever name it asked for a thought."""
        kept = dict(variables)
        kept.pop(self._other_switch, None)
        return kept | {_USUAL: False}
