"""The fine-tuning methods: LoRA, bottleneck adapters, Compacter and full fine-tuning."""
