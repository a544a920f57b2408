# GPT-J 6B, as published with each editor. LoRA, GRACE and WISE are as in EasyEdit.
match: {model_type: gptj, n_layer: 28, n_embd: 4096}
editors:
  memit: &memit
    <<: &search {layers: [3, 4, 5, 6, 7, 8], steps: 25, learning_rate: 0.5}
    covariance_weight: 15000
  alphaedit: {<<: *search, threshold: 0.02, ridge: 10}
  dipedit: {<<: *search, steps: 40, threshold: 0.02, ridge: 10, retention: 0.4, floor: 0.7}
  prune: *memit
  rect: *memit
  rome: {layers: [5], learning_rate: 0.5}
  ft: {layers: [21]}
  lora: {target_modules: [fc_in, fc_out]}
  ft-l: {layers: [0], epsilon: 5.0e-5}
  ultraedit: {layers: [18, 19, 20, 21, 22, 23, 24, 25, 26]}
  grace: {layers: [25], radius: 1, steps: 200}
  wise: {layers: [21], alpha: 15, beta: 40, gamma: 20}
