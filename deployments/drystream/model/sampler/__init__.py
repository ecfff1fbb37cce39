"""Our logits processor, with DRY and llama.cpp's other stages."""
