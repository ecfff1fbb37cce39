"""Runs the tests that need no server again, on the GPU build's own libraries."""

import subprocess

import pytest

from tests.support import gpu_build
from tests.support.data import ROOT
from tests.support.server import ENVIRONMENT

pytestmark = pytest.mark.full


def run_tests(*arguments, variables):
    result = subprocess.run(
        [gpu_build.PYTHON, "-m", "pytest", "--quiet", *arguments],
        env=ENVIRONMENT | variables,
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-2000:]


def test_its_vllm():
    run_tests(
        "tests/unit/test_vllm_internals.py",
        "tests/unit/test_startup.py",
        variables=gpu_build.VARIABLES,
    )


def test_its_triton():
    run_tests("--full", "tests/kernel", variables={})


def test_its_xgrammar():
    run_tests(
        "tests/unit/test_grammar.py",
        "tests/unit/test_call_grammars.py",
        "tests/unit/test_gemma_grammar.py",
        variables=gpu_build.VARIABLES,
    )
