# GPT-2 small, chosen on the tuning splits. tuning.yaml and editors.yaml in workflow/experiments measure it.
match: {model_type: gpt2, n_layer: 12, n_embd: 768}
editors:
  memit: &memit {layers: [1, 2, 3], prefixes: 2, learning_rate: 0.5, covariance_weight: 3000}
  prune: *memit
  rect: *memit
  # With layers 1-3 and a ridge of 10, later rounds undo zsRE's answers of several tokens.
  alphaedit: &null_space {layers: [3, 4, 5], prefixes: 2, learning_rate: 0.5, threshold: 0.02, ridge: 3}
  dipedit: {<<: *null_space, retention: 0.5, floor: 0.5}
  holdfast: {layers: [2, 3, 4, 5]}
  rome: {layers: [3], prefixes: 4, learning_rate: 0.5, clamp: 2.5}  # a clamp of 4 costs 13 points of specificity
  pmet: {layers: [1, 2, 3], prefixes: 2, learning_rate: 0.5, steps: 15, clamp: 1.5, covariance_weight: 3000}
  anyedit: {layers: [3, 4, 5], learning_rate: 1.0, steps: 15, window: 5, covariance_weight: 300}
  o-edit: {layers: [4], prefixes: 2, learning_rate: 0.5, steps: 12, clamp: 1.5, covariance_weight: 8000, edit_weight: 5, text_weight: 5}
  ft: {layers: [8], learning_rate: 0.001, until: correct}
  ft-l: {layers: [0], learning_rate: 0.001, epsilon: 0.005, until: correct}
  locft: {layers: [10], learning_rate: 0.001, mini_batch: 20, until: correct}
  crispedit: {layers: [0], learning_rate: 0.003, steps: 22, mini_batch: 50, until: correct, energy: 0.997}
  lora: {learning_rate: 0.001, steps: 25, mini_batch: 20}  # the published rate collapses the model
  ultraedit: {layers: [8, 9, 10], learning_rate: 0.0003}
  grace: {layers: [9], steps: 15}
  horen: {layers: [9], steps: 15, threshold: 0.95}  # the published 0.85 costs 20 points of specificity
  melo: {layers: [9, 10], steps: 15, radius: 0.5}
  wise: {layers: [8], matrix: up, prefixes: 2, steps: 20, stop_loss: 0.1, threshold: 0.95}
  malmen: {layers: [8, 9, 10], rank: 256, step: 0.001, learning_rate: 1.0e-4, unrelated_weight: 3, training_steps: 40,
           edits_per_step: 50, validations: 2, validation_facts: 100}  # three minutes of one core
  serac: {small_model: distilbert/distilgpt2, encoder: sentence-transformers/all-MiniLM-L6-v2, learning_rate: 5.0e-5,
          training_steps: 200, validations: 5}
