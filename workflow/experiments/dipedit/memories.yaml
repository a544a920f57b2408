# DipEdit's table 5: editors that change no weight. We have not run this: see docs/papers.md.
# The paper has no settings for them. They are the preset's, or else derived.
experiments:
  - &counterfact
    name: 'dipedit/memories: CounterFact'
    models: [meta-llama/Meta-Llama-3-8B-Instruct, openai-community/gpt2-xl, EleutherAI/gpt-j-6b]
    datasets: [{name: counterfact, references: 'https://memit.baulab.info/data/dsets'}]
    editors: [grace, melo, dipedit]
    edits: 2000
    evaluations: [recall, text]
    statistics: {tokens: 50000000, window: 1024}
  - &zsre {<<: *counterfact, name: 'dipedit/memories: zsRE', datasets: [zsre], evaluations: [recall]}
  # SERAC needs training facts of each data set, and a small model with each vocabulary.
  - <<: *counterfact
    name: 'dipedit/memories: SERAC, GPT, CounterFact'
    models: &gpt [openai-community/gpt2-xl, EleutherAI/gpt-j-6b]
    editors: [&serac {name: serac, small_model: openai-community/gpt2, train: {name: counterfact, skip: 10000}}]
  - <<: *zsre
    name: 'dipedit/memories: SERAC, GPT, zsRE'
    models: *gpt
    editors: [&serac_zsre {<<: *serac, train: {name: zsre, skip: 10000}}]
  - <<: *counterfact
    name: 'dipedit/memories: SERAC, Llama, CounterFact'
    models: &llama [meta-llama/Meta-Llama-3-8B-Instruct]
    editors: [{<<: *serac, small_model: &small meta-llama/Llama-3.2-1B}]
  - <<: *zsre
    name: 'dipedit/memories: SERAC, Llama, zsRE'
    models: *llama
    editors: [{<<: *serac_zsre, small_model: *small}]
