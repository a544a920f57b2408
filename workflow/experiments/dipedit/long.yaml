# DipEdit's table 2: 5,000 and 10,000 edits. We have not run this: see docs/papers.md.
experiments:
  - &counterfact
    name: 'dipedit/long: CounterFact'
    models: [openai-community/gpt2-xl]
    datasets: [{name: counterfact, references: 'https://memit.baulab.info/data/dsets'}]
    editors: [memit, rect, alphaedit, dipedit]
    edits: 10000
    evaluate_at: [5000, 10000]
    evaluations: [recall, text]
    statistics: {tokens: 50000000, window: 1024}
  - {<<: *counterfact, name: 'dipedit/long: zsRE', datasets: [zsre], evaluations: [recall]}
