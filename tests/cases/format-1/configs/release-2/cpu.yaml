# A small model on any machine: scripts/serve --config configs/cpu.yaml
model: HuggingFaceTB/SmolLM2-135M-Instruct
device: cpu
dry_multiplier: 0.8
dry_sequence_breakers: ['\n', ':', '"', '*']
