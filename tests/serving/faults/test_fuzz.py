"""A short slice of `benchmarks/fuzz.py`."""

import pytest

from benchmarks.fuzz import fuzz

pytestmark = pytest.mark.full


def test_extreme_requests_harm_nothing_on_v1(pieces):
    findings = fuzz(pieces, range(400), steady_length=60)
    assert findings.faults == []
    assert findings.outcomes["answered"] > 250


def test_extreme_requests_harm_nothing_on_v2_with_speculation(speculating):
    findings = fuzz(speculating, range(20), clients=2, steady_length=6)
    assert findings.faults == []
    assert findings.outcomes["answered"] > 10
