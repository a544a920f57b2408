# GPT2-XL, as published with MEMIT, AlphaEdit and DipEdit.
match: {model_type: gpt2, n_layer: 48, n_embd: 1600}
editors:
  memit:
    <<: &search {layers: [13, 14, 15, 16, 17], steps: 20, learning_rate: 0.5}
    covariance_weight: 20000
  alphaedit: {<<: *search, threshold: 0.02, ridge: 10}
  dipedit: {<<: *search, threshold: 0.02, ridge: 10, retention: 0.5, floor: 0.5}
