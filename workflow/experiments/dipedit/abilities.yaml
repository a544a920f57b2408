# DipEdit's figures 6 and 8: general abilities along the sequence. We have not run this: see docs/papers.md.
# The text does not give the points of evaluation or the number of questions: those are ours.
experiments:
  - name: dipedit/abilities
    models: [meta-llama/Meta-Llama-3-8B-Instruct]
    datasets: [counterfact]
    editors: [memit, {name: prune, doubling: true}, rect, alphaedit, dipedit]
    edits: 5000
    evaluate_at: [500, 1000, 1500, 2000, 2500, 3000, 3500, 4000, 4500, 5000]
    evaluations: [abilities]
    statistics: {tokens: 50000000, window: 1024}
