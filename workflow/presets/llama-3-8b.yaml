# Llama 3 and 3.1 8B, as published with AlphaEdit and DipEdit.
match: {model_type: llama, num_hidden_layers: 32, hidden_size: 4096, vocab_size: 128256}
editors:
  memit:
    <<: &search {layers: [4, 5, 6, 7, 8], steps: 25, learning_rate: 0.1}
    covariance_weight: 15000
  alphaedit: {<<: *search, threshold: 0.02, ridge: 10}
  dipedit: {<<: *search, learning_rate: 0.5, threshold: 0.02, ridge: 10, retention: 0.2, floor: 0.4}
