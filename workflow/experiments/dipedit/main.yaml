# DipEdit's table 1: 2,000 edits of three models. We have not run this: see docs/papers.md.
experiments:
  - &counterfact
    name: 'dipedit/main: CounterFact'
    models: [meta-llama/Meta-Llama-3-8B-Instruct, openai-community/gpt2-xl, EleutherAI/gpt-j-6b]
    datasets: [{name: counterfact, references: 'https://memit.baulab.info/data/dsets'}]
    editors: [memit, {name: prune, doubling: true}, rect, alphaedit, dipedit]
    edits: 2000
    evaluations: [recall, text]
    statistics: {tokens: 50000000, window: 1024}
  - {<<: *counterfact, name: 'dipedit/main: zsRE', datasets: [zsre], evaluations: [recall]}
