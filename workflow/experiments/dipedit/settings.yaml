# DipEdit's table 4: chosen values of r and τ. We have not run this: see docs/papers.md.
experiments:
  - &llama
    name: 'dipedit/settings: Llama 3'
    models: [meta-llama/Meta-Llama-3-8B-Instruct]
    datasets: [{name: counterfact, references: 'https://memit.baulab.info/data/dsets'}]
    editors:
      - {name: dipedit, sweep: {retention: [0.3, 0.4], floor: [0.7]}}
      - {name: dipedit, sweep: {retention: [0.2], floor: [0.6, 0.5, 0.4]}}
    edits: 2000
    evaluations: [recall, text]
    statistics: {tokens: 50000000, window: 1024}
  - <<: *llama
    name: 'dipedit/settings: GPT2-XL'
    models: [openai-community/gpt2-xl]
    editors:
      - {name: dipedit, sweep: {retention: [0.5, 0.2], floor: [0.5]}}
      - {name: dipedit, sweep: {retention: [0.5], floor: [0.7]}}
  - <<: *llama
    name: 'dipedit/settings: GPT-J'
    models: [EleutherAI/gpt-j-6b]
    editors:
      - {name: dipedit, sweep: {retention: [0.5], floor: [0.5]}}
      - {name: dipedit, sweep: {retention: [0.5, 0.3, 0.4], floor: [0.7]}}
      - {name: dipedit, sweep: {retention: [0.4], floor: [0.6]}}
