# GPT2-XL, as published with each editor. LoRA, GRACE and IKE are as in EasyEdit.
match: {model_type: gpt2, n_layer: 48, n_embd: 1600}
editors:
  memit: &memit
    <<: &search {layers: [13, 14, 15, 16, 17], steps: 20, learning_rate: 0.5}
    covariance_weight: 20000
  alphaedit: {<<: *search, threshold: 0.02, ridge: 10}
  dipedit: {<<: *search, threshold: 0.02, ridge: 10, retention: 0.5, floor: 0.5}
  prune: *memit
  rect: *memit
  rome: {layers: [17], learning_rate: 0.5}
  ft: {layers: [1]}
  lora: {steps: 30}
  ft-l: {layers: [0], epsilon: 5.0e-4}
  grace: {layers: [35], matrix: up, radius: 1, steps: 200}
  melo: {layers: [36, 37], key_layer: 35, radius: 0.5}
  ike: {demonstrations: 16}
  serac: {small_model: openai-community/gpt2}
