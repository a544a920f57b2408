# Every editor on GPT-2, on CounterFact's report split. docs/results.md describes the files in data.
experiments:
  - &common
    name: single edits
    models: [openai-community/gpt2]
    datasets:
      - {name: counterfact, path: data/counterfact/multi_counterfact.json.gz}
    editors:
      - memit
      - prune
      - rect
      - rome
      # The preset has these five for rounds of 100. The settings here are from single edits of the tuning split.
      - {name: dipedit, layers: [1, 2, 3], ridge: 30}
      - {name: alphaedit, layers: [1, 2, 3], ridge: 30}
      - {name: ft, layers: [0], learning_rate: 0.0005}
      - {name: ft-l, learning_rate: 0.0002, epsilon: 0.002}
      - {name: locft, layers: [0], learning_rate: 0.0005}
      - grace
      - melo
      - wise
      - ike
    edits: 100
    protocol: independent
    evaluations: [recall]
    statistics: {corpus: data/wikipedia/enwiki.txt.gz, tokens: 32768}
  - <<: *common
    name: in sequence
    datasets:
      - {name: counterfact, path: data/counterfact/multi_counterfact.json.gz, neighbors: 3}
    editors: [dipedit, alphaedit, memit, prune, rect, rome, ft, ft-l, locft, ultraedit, grace, melo, wise,
              {name: ike, demonstrations: 8}]  # 32 would take most of an hour on one core
    edits: 300
    protocol: sequential
    evaluations: [recall, perplexity]
    held_out: {corpus: data/wikipedia/wikitext-2-raw/wiki.test.raw.gz, tokens: 2048}
  - <<: *common
    name: one round
    editors:
      - holdfast
      - tutor
      - pmet
      - anyedit
      - o-edit
      - crispedit
      - lora
      - horen
      - ultraedit
      - {name: malmen, train: {path: data/counterfact/multi_counterfact.json.gz, skip: 12000, edits: 2200, neighbors: 2}}
    edits: 100
    protocol: sequential
    evaluations: [recall, perplexity]
    held_out: {corpus: data/wikipedia/wikitext-2-raw/wiki.test.raw.gz, tokens: 2048}
