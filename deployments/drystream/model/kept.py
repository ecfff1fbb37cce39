"""Counts a job's kept tokens, which to vLLM are only the end of the prompt."""

from vllm import SamplingParams

from drystream.errors import show

KEPT_KEY = "drystream_kept"


def count_kept(params: SamplingParams) -> int:
    """Raises ValueError, since in plain vLLM a client can write any `extra_args`."""
    count = (params.extra_args or {}).get(KEPT_KEY, 0)
    if type(count) is not int or count < 0:
        raise ValueError(f"{KEPT_KEY} must be a count, not {show(count)}")
    return count
