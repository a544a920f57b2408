# DipEdit's table 6: Phi-1.5 and Qwen2.5. We have not run this: see docs/papers.md.
# The paper has no settings for them. Where a preset has none either, an editor takes AlphaEdit's from it.
experiments:
  - &phi
    name: 'dipedit/other_models: Phi-1.5, CounterFact'
    models: [microsoft/phi-1_5]
    datasets: [{name: counterfact, references: 'https://memit.baulab.info/data/dsets'}]
    editors:
      - &memit {name: memit, <<: &search {layers: [4, 5, 6, 7, 8], steps: 25, learning_rate: 0.1}, covariance_weight: 15000}
      - {<<: *memit, name: rect}
      - alphaedit
      - {<<: *search, name: dipedit, threshold: 0.02, ridge: 10}
    edits: 2000
    evaluations: [recall, text]
    statistics: {tokens: 50000000, window: 1024}
  - &qwen
    <<: *phi
    name: 'dipedit/other_models: Qwen2.5, CounterFact'
    models: [Qwen/Qwen2.5-7B-Instruct]
    editors:
      - memit
      - rect
      - alphaedit
      - {<<: *search, name: dipedit, learning_rate: 0.5, weight_decay: 0.001, clamp: 4, threshold: 0.02, ridge: 1}
  - {<<: *phi, name: 'dipedit/other_models: Phi-1.5, zsRE', datasets: [zsre], evaluations: [recall]}
  - {<<: *qwen, name: 'dipedit/other_models: Qwen2.5, zsRE', datasets: [zsre], evaluations: [recall]}
