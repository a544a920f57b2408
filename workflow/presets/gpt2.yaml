# GPT-2 small, chosen on the tuning splits. workflow/experiments/tuning.yaml measures it.
match: {model_type: gpt2, n_layer: 12, n_embd: 768}
editors:
  memit: {layers: [1, 2, 3], prefixes: 2, learning_rate: 0.5, covariance_weight: 3000}
  # With layers 1-3 and a ridge of 10, later rounds undo zsRE's answers of several tokens.
  alphaedit: &null_space {layers: [3, 4, 5], prefixes: 2, learning_rate: 0.5, threshold: 0.02, ridge: 3}
  dipedit: {<<: *null_space, retention: 0.5, floor: 0.5}
