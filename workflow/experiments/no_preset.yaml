# Two families that have no preset, with every setting derived. docs/results.md describes the files in data.
experiments:
  - name: no preset
    models: [HuggingFaceTB/SmolLM2-135M, EleutherAI/pythia-160m]
    datasets:
      - {name: counterfact tuning, path: data/counterfact/multi_counterfact.json.gz, skip: 10000}
    editors: [dipedit]
    edits: 100
    statistics: {corpus: data/wikipedia/enwiki.txt.gz, tokens: 32768}
    held_out: {corpus: data/wikipedia/wikitext-2-raw/wiki.test.raw.gz, tokens: 2048}
