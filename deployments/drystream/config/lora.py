"""The `engine_args` that make room for adapters."""

import re

from drystream.core.messages import Json
from drystream.errors import show

# They do not follow from the adapters at hand, or adding one would restart the engine.
LORA_DEFAULTS = {"enable_lora": True, "max_lora_rank": 64, "max_loras": 4}
_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
_VLLMS_DEFAULT_RANK = 16


def with_room_for_adapters(arguments: Json) -> Json:
    """The defaults come first, since the later of an argument's two spellings wins."""
    unset = {key: value for key, value in LORA_DEFAULTS.items() if key not in arguments}
    return unset | arguments


def highest_rank(arguments: Json) -> int:
    rank: int = arguments.get("max_lora_rank", _VLLMS_DEFAULT_RANK)
    return rank


def check_room_for_adapters(arguments: Json) -> None:
    """vLLM would refuse these only once it has its GPUs. Raises ValueError."""
    if not arguments.get("enable_lora"):
        return
    rank = highest_rank(arguments)
    if rank not in _RANKS:
        ranks = ", ".join(map(str, _RANKS))
        raise ValueError(f"max_lora_rank must be one of {ranks}, not {show(rank)}")
    per_batch = arguments.get("max_loras", 1)
    if type(per_batch) is not int or per_batch < 1:
        raise ValueError(f"max_loras must be a positive integer, not {show(per_batch)}")
    in_memory = arguments.get("max_cpu_loras")
    if isinstance(in_memory, int) and in_memory < per_batch:
        raise ValueError(
            f"max_cpu_loras is {in_memory}, which is below max_loras ({per_batch})"
        )


def is_in_the_text_layers(module: str) -> bool:
    """Of other modules, an engine may rightly lack some, or store them its own way."""
    return not re.search(r"vis(ion|ual)|audio|projector|mtp|experts", module)
