# On the tuning split: the search for DipEdit's settings, and Holdfast's ablation and its settings for long lists.
# docs/results.md describes the files.
experiments:
  - &common
    name: search
    models: [openai-community/gpt2]
    datasets:
      - {name: counterfact tuning, path: data/counterfact/multi_counterfact.json.gz, skip: 10000, neighbors: 4}
    editors:
      - {name: dipedit, label: preset}
      - {name: dipedit, label: tuned, ridge: 1, clamp: 0.6}
      - {name: dipedit, label: stricter, retention: 0.9, floor: 0.8}
      - {name: dipedit, label: layers 1-3, layers: [1, 2, 3], ridge: 10}
      - {name: dipedit, label: layers 2-4, layers: [2, 3, 4]}
      - {name: dipedit, label: layers 1-5, layers: [1, 2, 3, 4, 5], ridge: 10}
      - {name: dipedit, label: small null space, layers: [2, 3, 4, 5], ridge: 10, threshold: 0.01}
      - {name: dipedit, label: large null space, layers: [2, 3, 4, 5], ridge: 30, threshold: 0.05}
    edits: 500
    statistics: {corpus: data/wikipedia/enwiki.txt.gz, tokens: 100000}
    held_out: {corpus: data/wikipedia/wikitext-2-raw/wiki.test.raw.gz, tokens: 4096}
  - <<: *common
    name: parts
    editors:
      - holdfast
      - {name: holdfast, label: no memory, memory_weight: 0}
      # The text's gradients shrink to nothing beside the other two terms, whose ratio stays.
      - {name: holdfast, label: no gradients of text, damping: 100, memory_weight: 1000}
      - {name: holdfast, label: no names, name_weight: 0, text_weight: 0.125}
      - {name: holdfast, label: one layer, layers: [3], stride: 0.5}
      - {name: holdfast, label: one prefix, prefixes: 1}
  - <<: *common
    name: length
    datasets:
      - {name: counterfact tuning, path: data/counterfact/multi_counterfact.json.gz, skip: 10000, neighbors: 3}
    editors:
      - holdfast
      - {name: holdfast, label: wide, layers: [0, 1, 2, 3, 4, 5, 6, 7, 8], text_weight: 0.3, name_weight: 0.15,
         strength: 0.8, confidence: 0.97, steps: 8}
    edits: 3000
    evaluate_at: [1000, 3000]
