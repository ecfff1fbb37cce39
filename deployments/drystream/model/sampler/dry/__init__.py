"""The parts of DRY that run on the host, on either build of vLLM."""
