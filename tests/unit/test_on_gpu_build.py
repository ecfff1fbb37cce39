"""Runs tests that need no server in the environment of the GPU build."""

import subprocess
from importlib.metadata import version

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


def test_its_engine_with_no_server(machine):
    run_tests("tests/serving/test_engine_refusal.py", variables=gpu_build.VARIABLES)


def test_its_triton():
    run_tests("--full", "tests/kernel", variables={})


@pytest.mark.parametrize("library", ["xgrammar", "llguidance", "tokenizers"])
def test_it_has_the_library_that_the_other_tests_ran_on(library):
    code = f"from importlib.metadata import version; print(version({library!r}))"
    its_version = subprocess.check_output([gpu_build.PYTHON, "-c", code], text=True)
    assert its_version.strip() == version(library)
