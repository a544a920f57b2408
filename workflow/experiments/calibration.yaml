# The calibration paper's experiment at small scale. docs/results.md describes the files in data.
experiments:
  - name: calibration
    # Both are asked in plain text, so that only their weights differ.
    models: [HuggingFaceTB/SmolLM2-135M, HuggingFaceTB/SmolLM2-135M-Instruct]
    datasets:
      - {name: wikidata, path: data/knowedit/wiki_counterfact/test_cf.json.gz}
    editors:
      - {name: rome, prefixes: 4}
      - {name: ike, demonstrations: 8, train: data/knowedit/wiki_counterfact/train_cf.json.gz}
    edits: 100
    protocol: independent
    evaluations: [recall]
    statistics: {corpus: data/wikipedia/enwiki.txt.gz, tokens: 32768}
