# The calibration paper's experiment at small scale. docs/results.md describes the files in data.
experiments:
  - name: calibration
    # Both are asked in plain text, so that only their weights differ.
    models: [HuggingFaceTB/SmolLM2-135M, HuggingFaceTB/SmolLM2-135M-Instruct]
    datasets:
      - {name: wikidata, path: data/knowedit/wiki_counterfact/test_cf.json.gz}
    editors:
      - {name: rome, prefixes: 4}
      - {name: ike, demonstrations: 8, train: &train data/knowedit/wiki_counterfact/train_cf.json.gz}
      - {name: mend, train: {path: *train, edits: 600}, rank: 128, training_steps: 1000, edits_per_step: 6,
         validations: 5, validation_facts: 60, learning_rate: 3.0e-5, step: -3.0e-4, step_learning_rate: 3.0e-5}
    edits: 100
    protocol: independent
    evaluations: [recall]
    statistics: {corpus: data/wikipedia/enwiki.txt.gz, tokens: 32768}
