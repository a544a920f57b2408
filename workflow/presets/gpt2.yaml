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
  ft: {layers: [8], learning_rate: 0.001, until: correct}
  ft-l: {layers: [0], learning_rate: 0.001, epsilon: 0.005, until: correct}
  locft: {layers: [10], learning_rate: 0.001, mini_batch: 20, until: correct}
  lora: {learning_rate: 0.001, steps: 25, mini_batch: 20}  # the published rate collapses the model
  ultraedit: {layers: [8, 9, 10], learning_rate: 0.0003}
  grace: {layers: [9], steps: 15}
  melo: {layers: [9, 10], steps: 15, radius: 0.5}
  wise: {layers: [8], matrix: up, prefixes: 2, steps: 20, stop_loss: 0.1, threshold: 0.95}
  serac: {small_model: distilbert/distilgpt2, encoder: sentence-transformers/all-MiniLM-L6-v2, learning_rate: 5.0e-5,
          training_steps: 200, validations: 5}
