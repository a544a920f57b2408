# yaml-language-server: $schema=config.schema.json
# `factflow run` does what is missing of these experiments. Paths are relative to this folder.
results: results  # for the edits, the database and report.html
device: auto  # or cpu, or cuda
experiments:
  - name: first
    models: [openai-community/gpt2]  # Hugging Face ids, or folders

    # A table with the columns prompt and target, and optionally subject, old_target, paraphrase and keep_prompt.
    # CSV, TSV, xlsx, Parquet, JSON or JSON Lines. Or a benchmark: counterfact, zsre.
    datasets: [facts.csv]

    # Among the others are tutor, dipedit, alphaedit, memit, rome, anyedit, ft, lora and grace.
    editors:
      - holdfast
      # - {name: holdfast, label: deeper, layers: [5, 6, 7]}
      # - {name: memit, sweep: {clamp: [0.5, 1.0]}}

    # edits: 100  # default: every fact
    batch_size: 10  # facts per round
    # evaluate_at: [10, 20]  # default: the end
    # prompt_format: chat  # for a model that is asked through its chat template
    evaluations: [recall, perplexity, answers]  # also: conversation, instructions, text, abilities, temperature

    # The ordinary text that edits must not disturb: `self` (sampled from the model), `wikipedia` or a text file.
    # Give several times as many tokens as the model's MLP is wide: 100000 for a model of 8B.
    statistics: {corpus: self, tokens: 16000, window: 64}
    held_out: {corpus: self, tokens: 2048}  # for perplexity
