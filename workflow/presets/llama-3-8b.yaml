# Llama 3 and 3.1 8B, as published with each editor. ROME, FT, LoRA, WISE and IKE are as in EasyEdit.
match: {model_type: llama, num_hidden_layers: 32, hidden_size: 4096, vocab_size: 128256}
editors:
  memit: &memit
    <<: &search {layers: [4, 5, 6, 7, 8], steps: 25, learning_rate: 0.1}
    covariance_weight: 15000
  alphaedit: {<<: *search, threshold: 0.02, ridge: 10}
  dipedit: {<<: *search, learning_rate: 0.5, threshold: 0.02, ridge: 10, retention: 0.2, floor: 0.4}
  prune: *memit
  rect: *memit
  rome: {layers: [5], steps: 25, learning_rate: 0.5, weight_decay: 0.001, covariance: false}
  ft: {layers: [21]}
  lora: {steps: 70}
  locft: {layers: [22]}
  ultraedit: {gate_layers: [11, 12, 13, 14, 15], up_layers: [18, 19, 20, 21, 22, 23, 24]}
  wise: {layers: [29], learning_rate: 0.9, steps: 30, alpha: 2, threshold: 0.5}
  ike: {demonstrations: 16}
