# Mistral 7B, as in EasyEdit. LocFT and UltraEdit are as their authors published them.
match: {model_type: mistral, num_hidden_layers: 32, hidden_size: 4096}
editors:
  memit: &memit {layers: [4, 5, 6, 7, 8], steps: 25, learning_rate: 0.5, weight_decay: 0.001, clamp: 4, covariance_weight: 15000}
  prune: *memit
  rect: *memit
  rome: {layers: [5], steps: 25, learning_rate: 0.5, weight_decay: 0.001, covariance: false}
  ft-l: {layers: [21], epsilon: 5.0e-5}
  locft: {layers: [23], trains: block, learning_rate: 5.0e-5}
  ultraedit: {layers: [29, 30]}
  wise: {layers: [27]}
  ike: {demonstrations: 16}
