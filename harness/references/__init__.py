"""What our results are compared with: plain rules, xgrammar, vLLM and llama.cpp."""
