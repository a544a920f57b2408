# DipEdit's table 3: facts of one kind. We have not run this: see docs/papers.md.
experiments:
  - name: dipedit/homogeneous
    models: [EleutherAI/gpt-j-6b, openai-community/gpt2-xl]
    datasets:
      - &language
        name: language
        path: https://memit.baulab.info/data/dsets/multi_counterfact.json
        references: https://memit.baulab.info/data/dsets
        relations: [P103, P364, P1412]
      - {<<: *language, name: city, relations: [P140, P17, P495]}
    editors: [alphaedit, dipedit]
    edits: 2000
    evaluations: [recall, text]
    statistics: {tokens: 50000000, window: 1024}
