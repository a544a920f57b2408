# Llama 3.2 3B, as in EasyEdit.
match: {model_type: llama, num_hidden_layers: 28, hidden_size: 3072}
editors:
  memit: {layers: [4, 5, 6, 7, 8], steps: 25, learning_rate: 0.5, weight_decay: 0.001, clamp: 4, covariance_weight: 15000}
