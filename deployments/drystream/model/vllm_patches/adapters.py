"""Tells which of an adapter's matrices vLLM would skip, with only a debug line."""

from vllm.lora.model_manager import LoRAModelManager


def modules_in_use(manager: LoRAModelManager, adapter_id: int) -> dict[str, bool]:
    """Whether this worker applies each module that the loaded adapter has."""
    adapter = manager.get_adapter(adapter_id)
    assert adapter
    applied = {
        id(manager._get_lora_layer_weights(adapter, name)) for name in manager.modules
    }
    return {name: id(weights) in applied for name, weights in adapter.loras.items()}
