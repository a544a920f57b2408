# DipEdit's table 7: the memory's size and the time taken. We have not run this: see docs/papers.md.
experiments:
  - &rounds
    name: dipedit/efficiency
    models: [openai-community/gpt2-xl]
    datasets: [counterfact]
    editors: [dipedit]
    edits: 2000
    evaluate_at: [100, 500, 1000, 1500, 2000]
    evaluations: []
    statistics: {tokens: 50000000, window: 1024}
  # These two lie inside the first round.
  - {<<: *rounds, name: 'dipedit/efficiency: one', edits: 1, evaluate_at: [1]}
  - {<<: *rounds, name: 'dipedit/efficiency: ten', edits: 10, evaluate_at: [10]}
