# GPT-2 medium. workflow/experiments/other_models.yaml measures the first three, chosen on CounterFact's tuning split.
match: {model_type: gpt2, n_layer: 24, n_embd: 1024}
editors:
  # Later layers edit as well, and cost specificity. What is not set here is derived.
  alphaedit: &search {layers: [2, 3, 4], prefixes: 2}
  dipedit: *search
  memit: &memit {<<: *search, covariance_weight: 3000}
  prune: *memit
  rect: *memit
  # As published with ROME.
  rome: {layers: [8], learning_rate: 0.5, clamp: 3}
  ft-l: {layers: [0], epsilon: 2.0e-3}
