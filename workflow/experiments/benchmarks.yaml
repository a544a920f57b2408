# Every benchmark on GPT-2, at a size that a CPU can run. docs/benchmarks.md describes the files in data.
# For the table of editors by benchmark: factflow sql --file workflow/experiments/benchmarks.sql
experiments:
  - &sequence
    name: "benchmarks: recall"
    models: [openai-community/gpt2]
    datasets:
      - {name: zsRE, path: data/zsre/zsre_mend_eval.json.gz}
      - {name: KnowEdit, path: data/knowedit/wiki_counterfact/test_cf.json.gz}
    editors: [memit, holdfast, anyedit, ft]
    edits: 50
    batch_size: 50
    evaluations: [recall]
    statistics: {corpus: data/wikipedia/enwiki.txt.gz, tokens: 32768}

  - <<: *sequence
    name: "benchmarks: passages"
    datasets: [{name: WikiBio, path: data/wikibio/wikibio-test-all.json, every: 6}]  # neighbouring records share a biography
    edits: 20

  - <<: *sequence
    name: "benchmarks: neighbours"
    datasets: [{name: CounterFact+, path: data/counterfact/multi_counterfact.json.gz, format: counterfact+, neighbors: 4}]
    evaluations: [recall, divergence]

  - <<: *sequence
    name: "benchmarks: short answers"
    datasets:
      - {name: MQuAKE, path: data/mquake/MQuAKE-CF.json.gz, every: 7}  # the file is in the order of the hops
      - {name: HalluEditBench, path: data/hallueditbench/places_country.csv}
    evaluations: [recall, short_answers]

  - <<: *sequence
    name: "benchmarks: WILD"
    datasets: [{name: QAEdit, path: data/qaedit/QAEdit_inter_1k.json.gz}]
    evaluations: [recall, wild]

  # GPT-2 rarely ends a text, so a reply gets 128 tokens, or as many as its answer has, and not the authors' 512.
  - <<: *sequence
    name: "benchmarks: long answers"
    datasets:
      - {name: UnKEBench, path: data/unkebench/final_data_v2.json.gz, reply_tokens: 128}
      - {name: EditEverything, path: data/editevery/editevery.json, every: 110, reply_tokens: 128}  # in the order of the categories
    edits: 5
    evaluations: [recall, long_answers]
