"""Takes the flags of `vllm serve`, and turns them into our settings."""
