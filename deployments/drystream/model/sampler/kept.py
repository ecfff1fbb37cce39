"""Counts a job's kept tokens, which to vLLM are only the end of the prompt."""

from vllm import SamplingParams

KEPT_KEY = "drystream_kept"


def count_kept(params: SamplingParams) -> int:
    count: int = (params.extra_args or {}).get(KEPT_KEY, 0)
    return count
