# GPT-J 6B, as published with MEMIT, AlphaEdit and DipEdit.
match: {model_type: gptj, n_layer: 28, n_embd: 4096}
editors:
  memit:
    <<: &search {layers: [3, 4, 5, 6, 7, 8], steps: 25, learning_rate: 0.5}
    covariance_weight: 15000
  alphaedit: {<<: *search, threshold: 0.02, ridge: 10}
  dipedit: {<<: *search, steps: 40, threshold: 0.02, ridge: 10, retention: 0.4, floor: 0.7}
