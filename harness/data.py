"""The recorded cases, and other people's files, which live outside the project."""

import json
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
ONE_PIXEL_PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1Pe"
    "AAAADElEQVR4nGNgYPgPAAEDAQAIicLsAAAAAElFTkSuQmCC"
)


def cases(name):
    return [
        json.loads(line)
        for line in (ROOT / "tests/cases" / f"{name}.jsonl").read_text().splitlines()
    ]


def lacking(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def shared(path):
    if not (SHARED / path).exists():
        lacking(
            f"needs ../shared/{path}, a third-party file that the project does not ship"
        )
    return SHARED / path


def first_of_each_model(recorded):
    return list({case["model"]: case for case in reversed(recorded)}.values())
