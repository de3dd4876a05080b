name: mtsamples-dp
task: text
model: distilbert/distilgpt2
rounds: 1
method: {kind: lora, rank: 16, alpha: 32}
training: {epochs: 2, batch_size: 64, learning_rate: 6.0e-3, max_length: 128}
privacy: {epsilon: 6.7, delta: 1.0e-5, unit: record, clip: 0.1}
