name: real-size
task: text
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
rounds: 1
training: {max_length: 128, batch_size: 2, learning_rate: 5e-4}
