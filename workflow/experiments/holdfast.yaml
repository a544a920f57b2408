# Long sequences on the report split. holdfast_tuning.yaml chose the settings, and docs/results.md describes the files.
experiments:
  - &common
    name: long
    models: [openai-community/gpt2]
    datasets:
      - &counterfact {name: counterfact, path: data/counterfact/multi_counterfact.json.gz, neighbors: 4}
    editors:
      - &alphaedit {name: alphaedit, ridge: 1, clamp: 0.6}
      - &dipedit {name: dipedit, ridge: 1, clamp: 0.6}
      - holdfast
    edits: 2000
    evaluate_at: [500, 1000, 2000]
    statistics: &statistics {corpus: data/wikipedia/enwiki.txt.gz, tokens: 100000}
    held_out: {corpus: data/wikipedia/wikitext-2-raw/wiki.test.raw.gz, tokens: 4096}
  - &thousand {<<: *common, name: baselines, editors: [memit, prune, rect], edits: 1000, evaluate_at: null}
  - {<<: *thousand, name: free generation, editors: [*dipedit, holdfast], evaluations: [answers]}
  - {<<: *thousand, name: locft, editors: [locft], batch_size: 1000, evaluations: [answers, perplexity]}
  - <<: *thousand
    name: zsre
    datasets: [{name: zsre, path: data/zsre/zsre_mend_eval.json.gz}]
    editors: [dipedit, holdfast]  # DipEdit's preset was chosen with zsRE in view
    edits: 500
  - <<: *thousand
    name: no preset
    models: [HuggingFaceTB/SmolLM2-135M]
    editors: [dipedit, holdfast]
    edits: 300
    statistics: {<<: *statistics, tokens: 32768}
  - <<: *thousand
    name: language
    datasets: [{<<: *counterfact, name: language, relations: [P103, P364, P1412]}]
    editors: [*alphaedit, *dipedit, holdfast]
    edits: 500
    evaluations: [recall]
  - <<: *thousand
    name: ablation
    editors:  # as in dipedit/ablation.yaml
      - {<<: *alphaedit, label: none}
      - {<<: *dipedit, label: multi, energy: 1.0e-9, retention: 0, floor: 0}
      - {<<: *dipedit, label: proj, retention: 1, diverse_contexts: false}
      - {<<: *dipedit, label: multi + proj, retention: 1}
      - {<<: *dipedit, label: dual + proj, diverse_contexts: false}
      - {<<: *dipedit, label: multi + dual + proj}
    edits: 500
    evaluations: [recall]
