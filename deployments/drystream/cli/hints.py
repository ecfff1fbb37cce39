"""Repeats a hint from the gateway's log in the terminal.

The terminal is where the user of a local server looks.
"""

from contextlib import suppress
from pathlib import Path

from drystream.cli.console import print_warning
from drystream.gateway.output.warning import DRY_RANGE_HINT


class HintRelay:
    """Follows the gateway's logs, and shows the hint the first time it appears."""

    def __init__(self, logs: Path) -> None:
        self._folder = logs / "serve"
        self._bytes_read: dict[Path, int] = {}
        self._is_shown = False

    def poll(self) -> None:
        if self._is_shown:
            return
        for file in self._folder.glob("replica_*_gateway_*.log"):
            with suppress(FileNotFoundError):  # while it is being rotated
                if DRY_RANGE_HINT.encode() in self._new_text(file):
                    self._is_shown = True
        if self._is_shown:
            print_warning(DRY_RANGE_HINT)

    def _new_text(self, file: Path) -> bytes:
        start = self._bytes_read.get(file, 0)
        with file.open("rb") as log:
            if file.stat().st_size >= start:  # otherwise it has been rotated
                log.seek(start)
            text = log.read()
            self._bytes_read[file] = log.tell()
        return text
