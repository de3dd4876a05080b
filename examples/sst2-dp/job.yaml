name: sst2-dp
task: classification
model: distilbert/distilroberta-base
labels: ["0", "1"]
rounds: 1
method: {kind: lora, rank: 8, alpha: 256}
training: {epochs: 1, batch_size: 384, learning_rate: 3.0e-4, max_length: 96}
privacy: {epsilon: 6.7, delta: 1.0e-5, unit: record, clip: 10}
