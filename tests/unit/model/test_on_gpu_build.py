"""Runs tests that need no server in the environment of the GPU build."""

import subprocess
from importlib.metadata import version

import pytest

from harness.servers import gpu_build
from harness.servers.server import run_module

pytestmark = pytest.mark.full


def run_tests(*arguments, variables):
    run_module(gpu_build.PYTHON, "pytest", "--quiet", *arguments, variables=variables)


def test_its_vllm():
    run_tests(
        "tests/unit/model/test_vllm_internals.py",
        "tests/unit/model/test_startup.py",
        variables=gpu_build.VARIABLES,
    )


def test_its_engine_with_no_server(machine):
    run_tests(
        "tests/serving/faults/test_engine_refusal.py", variables=gpu_build.VARIABLES
    )


def test_its_triton():
    run_tests("--full", "tests/kernel", variables={})


@pytest.mark.parametrize("library", ["jsonschema-rs", "llguidance", "tokenizers"])
def test_it_has_the_library_that_the_other_tests_ran_on(library):
    code = f"from importlib.metadata import version; print(version({library!r}))"
    its_version = subprocess.check_output([gpu_build.PYTHON, "-c", code], text=True)
    assert its_version.strip() == version(library)
