# Tutor beside other ways to correct a chat model. Run it from the repository's root. docs/tutor.md describes the lists.
experiments:
  - name: conversation
    models: [HuggingFaceTB/SmolLM2-135M-Instruct]
    datasets: [workflow/lists/appliances.csv]
    editors:
      - tutor
      - holdfast
      - {name: ike, demonstrations: 4}
      - {name: lora, mini_batch: 10, steps: 30, learning_rate: 0.002}
    batch_size: 32
    prompt_format: chat
    evaluations: [conversation, instructions, deployment, perplexity]
    statistics: {corpus: self, tokens: 15360, window: 64}
    held_out: {corpus: self, tokens: 4096}
