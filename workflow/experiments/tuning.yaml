# The GPT-2 preset on the tuning splits. docs/results.md describes the files, which belong in a folder named data.
experiments:
  - name: counterfact
    models: [openai-community/gpt2]
    datasets:
      - {name: counterfact tuning, path: data/counterfact/multi_counterfact.json.gz, skip: 10000}
    editors: [alphaedit, dipedit]
    edits: 500
    statistics: &statistics {corpus: data/wikipedia/enwiki.txt.gz, tokens: 32768}
    held_out: &held_out {corpus: data/wikipedia/wikitext-2-raw/wiki.test.raw.gz, tokens: 2048}
  - name: zsre
    models: [openai-community/gpt2]
    datasets:
      - {name: zsre, path: data/zsre/zsre_mend_train_1000.json}
    editors: [alphaedit, dipedit]
    edits: 200
    statistics: *statistics
    held_out: *held_out
