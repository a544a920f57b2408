# DipEdit's figure 9: the three shapes of decay. We have not run this: see docs/papers.md.
# Only the plot names the paper's 14 pairs of r and τ, so this grid of 15 is ours.
experiments:
  - name: dipedit/decay
    models: [openai-community/gpt2-xl]
    datasets: [counterfact]
    editors:
      - name: dipedit
        sweep: {retention: [0.1, 0.5, 0.9], floor: [0.1, 0.3, 0.5, 0.7, 0.9], decay: [linear, exponential, sigmoid]}
    edits: 2000
    evaluations: [recall]
    statistics: {tokens: 50000000, window: 1024}
