from contextlib import closing

import pytest

from harness.references.grammars import PIECES, Translator


@pytest.fixture(scope="module")
def workers():
    with closing(Translator(len(PIECES))) as translator:
        yield translator


@pytest.fixture
def translate(workers):
    return workers.answer
