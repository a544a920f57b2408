# GPT-2 medium, chosen on CounterFact's tuning split. workflow/experiments/other_models.yaml measures it.
match: {model_type: gpt2, n_layer: 24, n_embd: 1024}
editors:
  # Later layers edit as well, and cost specificity. What is not set here is derived.
  alphaedit: &search {layers: [2, 3, 4], prefixes: 2}
  dipedit: *search
  memit: {<<: *search, covariance_weight: 3000}
