# DipEdit's table 8: the ablation. We have not run this: see docs/papers.md.
experiments:
  - name: dipedit/ablation
    models: [openai-community/gpt2-xl]
    datasets: [counterfact, zsre]
    editors:
      - {name: alphaedit, label: none}
      # With so little energy the memory keeps one basis. The last basis is closed by the floor, 0: nothing is projected.
      - {name: dipedit, label: multi, energy: 1.0e-9, retention: 0, floor: 0}
      - {name: dipedit, label: proj, retention: 1, diverse_contexts: false}
      - {name: dipedit, label: multi + proj, retention: 1}
      - {name: dipedit, label: dual + proj, diverse_contexts: false}
      - {name: dipedit, label: multi + dual + proj}
    edits: 2000
    evaluations: [recall]
    statistics: {tokens: 50000000, window: 1024}
