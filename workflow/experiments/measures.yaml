# Every measure on GPT-2, on CounterFact's report split. docs/results.md describes the files in data.
experiments:
  - &sequence
    name: along the sequence
    models: [openai-community/gpt2]
    datasets:
      - {name: counterfact, path: data/counterfact/multi_counterfact.json.gz, generation_prompts: 2}
    editors: [alphaedit, dipedit]
    edits: 300
    evaluate_at: [100, 200, 300]
    statistics: {corpus: data/wikipedia/enwiki.txt.gz, tokens: 32768}
    held_out: {corpus: data/wikipedia/wikitext-2-raw/wiki.test.raw.gz}
  # The same edits, with the slower evaluations at the end alone.
  - <<: *sequence
    name: every measure
    evaluate_at: [300]
    evaluations: [recall, perplexity, answers, text, abilities, temperature]
    abilities:
      items: 100
      tasks:
        - {name: sst2, path: data/glue/sst2_validation.jsonl}
        - {name: mrpc, path: data/glue/mrpc_validation.jsonl}
        - {name: cola, path: data/glue/cola_validation.jsonl}
        - {name: rte, path: data/glue/rte_validation.jsonl}
        - {name: nli, path: data/glue/mnli_validation_matched.jsonl.gz}
        - {name: mmlu, path: data/mmlu/mmlu_test_subset.jsonl}
