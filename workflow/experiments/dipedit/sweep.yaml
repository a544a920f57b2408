# DipEdit's figure 7: the Score over r and τ. We have not run this: see docs/papers.md.
# Only the plot names the paper's 28 pairs of r and τ, so this grid of 25 is ours.
experiments:
  - name: dipedit/sweep
    models: [openai-community/gpt2-xl]
    datasets: [counterfact]
    editors:
      - alphaedit
      - {name: dipedit, sweep: {retention: &grid [0.1, 0.3, 0.5, 0.7, 0.9], floor: *grid}}
    edits: 2000
    evaluations: [recall]
    statistics: {tokens: 50000000, window: 1024}
