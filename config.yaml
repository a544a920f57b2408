# The demo: forty made-up facts written into GPT-2 by four editors. docs/configuration.md describes every key.
results: results
device: auto
precision: mixed
experiments:
  - name: demo
    models: [openai-community/gpt2]
    datasets:
      - {name: demo, path: workflow/demo/facts.csv}
    editors: [memit, alphaedit, dipedit, holdfast]
    batch_size: 10
    # evaluate_at: [10, 20, 30, 40]  # for curves in the report
    evaluations: [recall, perplexity, answers]  # also: text, abilities, temperature
    # Text sampled from the model needs no download. The amounts are small, to keep the demo short.
    statistics: {corpus: self, tokens: 16000, window: 64}
    held_out: {corpus: self, tokens: 2048}
