"""A prompt as the samplers read it, with only a placeholder for each image.

To vLLM an image is hundreds of equal tokens. Those would be repeats to DRY and the
penalties, and would push the text out of their windows.
"""

from vllm import SamplingParams

BRIEF_KEY = "drystream_brief_prompt"


def prompt_in_brief(params: SamplingParams) -> list[int] | None:
    """None if it is vLLM's own."""
    tokens: list[int] | None = (params.extra_args or {}).get(BRIEF_KEY)
    return tokens
