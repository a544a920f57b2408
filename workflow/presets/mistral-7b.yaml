# Mistral 7B, as in EasyEdit.
match: {model_type: mistral, num_hidden_layers: 32, hidden_size: 4096}
editors:
  memit: {layers: [4, 5, 6, 7, 8], steps: 25, learning_rate: 0.5, weight_decay: 0.001, clamp: 4, covariance_weight: 15000}
