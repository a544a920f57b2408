# Qwen2.5 7B, as in EasyEdit. LocFT is as its authors published it.
match: {model_type: qwen2, num_hidden_layers: 28, hidden_size: 3584}
editors:
  memit: &memit
    <<: &search {layers: [4, 5, 6, 7, 8], steps: 25, learning_rate: 0.5, weight_decay: 0.001, clamp: 4}
    covariance_weight: 15000
  alphaedit: {<<: *search, threshold: 0.02, ridge: 1}
  prune: *memit
  rect: *memit
  rome: {layers: [5], steps: 25, learning_rate: 0.5, weight_decay: 0.001, covariance: false}
  ft: {layers: [27]}
  lora: {steps: 60}
  locft: {layers: [6]}
  grace: {layers: [18], radius: 1}
  wise: {layers: [23]}
  ike: {demonstrations: 16}
  mend: {training_steps: 2000}  # of ten edits each: its 20,000 iterations
