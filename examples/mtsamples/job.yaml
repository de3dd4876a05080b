name: mtsamples
task: text
model: distilbert/distilgpt2
rounds: 2
training: {max_length: 128, learning_rate: 5e-4}
