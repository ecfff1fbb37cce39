"""Our changes to vLLM's scheduler and workers."""
