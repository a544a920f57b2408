# DipEdit's figure 5: scaled against strict projection. We have not run this: see docs/papers.md.
experiments:
  - name: dipedit/strict
    models: [meta-llama/Meta-Llama-3-8B-Instruct, EleutherAI/gpt-j-6b]
    datasets: [{name: counterfact, references: 'https://memit.baulab.info/data/dsets'}]
    editors: [{name: dipedit, label: strict, retention: 1}, dipedit]
    edits: 2000
    evaluations: [recall, text]
    statistics: {tokens: 50000000, window: 1024}
