"""Mends LoRA adapters on vLLM's CPU build."""

import torch
from torch import Tensor
from vllm.lora.lora_model import LoRAModel
from vllm.lora.model_manager import LoRAModelManager
from vllm.lora.ops.torch_ops import lora_ops
from vllm.lora.punica_wrapper import punica_cpu

_TEXT_MODULES = ("model.layers.", "model.embed_tokens", "lm_head")


def map_text_only_adapters() -> None:
    """An adapter that was trained on a multimodal model's text class lacks a prefix."""
    merge = LoRAModelManager._create_merged_loras_inplace

    def merge_with_prefix(manager: LoRAModelManager, adapter: LoRAModel) -> None:
        if manager.supports_mm:
            prefix = manager.mm_mapping.language_model[0].rstrip(".")
            for name in list(adapter.loras):
                if name.startswith(_TEXT_MODULES) and not name.startswith(prefix):
                    adapter.loras[f"{prefix}.{name}"] = adapter.loras.pop(name)
        merge(manager, adapter)

    LoRAModelManager._create_merged_loras_inplace = merge_with_prefix  # type: ignore[method-assign, assignment]


def replace_lora_operations() -> None:
    """A row with no adapter has the slot -1, which vLLM's take for the last slot.

    So once every slot is in use, the base model's requests get an adapter. They also
    copy an adapter's matrix for each token, which makes prompts very slow.
    """
    for module in (lora_ops, punica_cpu):
        vars(module).update(
            bgmv_shrink=_shrink, bgmv_expand=_expand, bgmv_expand_slice=_expand_slice
        )


def _product(
    inputs: Tensor, weights: Tensor, slots: Tensor, dtype: torch.dtype
) -> Tensor:
    """Each row times its slot's matrix, or zeros if it has none."""
    result = torch.zeros((len(inputs), weights.shape[-2]), dtype=dtype)
    slots = slots[: len(inputs)]
    for slot in set(slots.tolist()) - {-1}:
        (rows,) = torch.where(slots == slot)
        matrix = weights[slot].reshape(weights.shape[-2:])
        result[rows] = inputs[rows].to(dtype) @ matrix.to(dtype).T
    return result


def _shrink(
    inputs: Tensor, weights: Tensor, output: Tensor, slots: Tensor, scaling: float = 1.0
) -> None:
    product = _product(inputs, weights, slots, output.dtype)
    output[:, : product.shape[1]] = scaling * product


def _expand(
    inputs: Tensor,
    weights: Tensor,
    output: Tensor,
    slots: Tensor,
    add_inputs: bool = True,
) -> None:
    width = min(weights.shape[-2], output.shape[1])  # either may be padded
    _expand_slice(inputs, weights, output, slots, 0, width, add_inputs)


def _expand_slice(
    inputs: Tensor,
    weights: Tensor,
    output: Tensor,
    slots: Tensor,
    start: int,
    width: int,
    add_inputs: bool = True,
) -> None:
    product = _product(inputs, weights, slots, output.dtype)[:, :width]
    if add_inputs:
        output[:, start : start + width] += product
    else:
        output[:, start : start + width] = product
