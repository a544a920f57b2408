# Llama 2 7B, as in EasyEdit.
match: {model_type: llama, num_hidden_layers: 32, hidden_size: 4096, vocab_size: 32000}
editors:
  memit: &memit {layers: [4, 5, 6, 7, 8], steps: 25, learning_rate: 0.5, weight_decay: 0.001, clamp: 4, covariance_weight: 15000}
  prune: *memit
  rect: *memit
  rome: {layers: [5], steps: 25, learning_rate: 0.5, weight_decay: 0.001, covariance: false}
  ft: {layers: [21]}
  lora: {steps: 70}
  grace: {layers: [27], radius: 1}
  wise: {layers: [27]}
  ike: {demonstrations: 16}
