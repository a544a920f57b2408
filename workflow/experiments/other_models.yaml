# A few edits of two larger models, and of an instruction-tuned one. docs/results.md describes the files in data.
experiments:
  - &phi
    name: phi
    models: [microsoft/phi-1_5]
    datasets:
      - {name: counterfact tuning, path: data/counterfact/multi_counterfact.json.gz, skip: 10000}
    editors: [alphaedit]
    edits: 20
    statistics: {corpus: data/wikipedia/enwiki.txt.gz, tokens: 32768}
    held_out: {corpus: data/wikipedia/wikitext-2-raw/wiki.test.raw.gz, tokens: 2048}
  - <<: *phi
    name: chat
    models: [HuggingFaceTB/SmolLM2-135M-Instruct]
    editors: [dipedit]
    prompt_format: chat
  - <<: *phi
    name: medium
    models: [openai-community/gpt2-medium]
    editors: [memit, alphaedit, dipedit]
    edits: 100
    batch_size: 50
