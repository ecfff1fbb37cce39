# A small model with no GPU, to try the chart.
config:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  dry_multiplier: 0.8
  dry_sequence_breakers: ["\n", '"', ",", '\']
  dry_sequence_breaker_text: ["User:"]
