# Phi-1.5, as in two repositories derived from AlphaEdit's.
match: {model_type: phi, num_hidden_layers: 24, hidden_size: 2048}
editors:
  alphaedit: {layers: [4, 5, 6, 7, 8], steps: 25, learning_rate: 0.1, threshold: 0.02, ridge: 10}
