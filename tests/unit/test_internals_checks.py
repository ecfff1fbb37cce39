"""The check that an entry in a table of internals is still used can fail."""

import pytest

from harness.internals import Internal, check_still_used

GET = "library:Collector.get(self)"


def check(folder, code, target, on):
    file = folder / "ours.py"
    file.write_text(code)
    check_still_used(Internal(target, str(file), "a reason", on))


@pytest.mark.parametrize(
    "code",
    ["self.outputs.get()", "getattr(outputs, 'get')", "class Ours:\n def get(): ..."],
)
def test_a_use_counts_only_on_the_named_owner(tmp_path, code):
    check(tmp_path, code, GET, on="outputs Ours")
    with pytest.raises(AssertionError, match="does not use"):
        check(tmp_path, code, GET, on="collector")


@pytest.mark.parametrize(
    "code", ["# outputs.get_nowait()", "'outputs.get_nowait()'", "get_nowait = 1"]
)
def test_a_comment_a_text_or_a_variable_is_no_use(tmp_path, code):
    with pytest.raises(AssertionError, match="does not use"):
        check(tmp_path, code, "library:Collector.get_nowait(self)", on="")


def test_a_bare_word_needs_its_owner(tmp_path):
    with pytest.raises(AssertionError, match="add `on=`"):
        check(tmp_path, "{}.get(1)", GET, on="")
