# De Cao et al.'s two tasks at a size for two cores. docs/results.md describes the files in data.
experiments:
  - name: fact checking
    models: [distilbert/distilbert-base-uncased]
    # The claims under test are left out of all training.
    fine_tune: {train: &fever data/fever/paper_dev.jsonl.gz, training_steps: 250, learning_rate: 5.0e-5, validations: 5}
    datasets:
      - {name: fever, path: *fever, first: 1000, neighbors: 40}
    editors:
      - &first {name: ft, label: first layer, trains: block, layers: [0],
                optimizer: rmsprop, learning_rate: 1.0e-5, until: correct, steps: 30}
      - &all {<<: *first, label: all layers, trains: all_blocks}
      - {<<: *all, label: "all layers, lower rate", learning_rate: 1.0e-6}
      - {<<: *first, name: ft-l, label: "Zhu et al., first layer", epsilon: 5.0e-4}
      - {<<: *all, name: ft-l, label: "Zhu et al., all layers", epsilon: 5.0e-5}
      - &kl {name: knowledge-editor, label: KL, train: *fever, layers: [0, 1, 2], training_steps: 1200,
             edits_per_step: 4, others: 3, validations: 12, validation_facts: 200,
             start_step: 0.01, learning_rate: 1.0e-4, multiplier_learning_rate: 0.03, margin: 0.05}
      - {<<: *kl, label: KL + loop, loops: 5}
      - {<<: *kl, label: L2, constraint: l2, margin: null}
    edits: 100
    protocol: independent
  - name: question answering
    models: [google-t5/t5-small]
    fine_tune:
      train: &zsre {path: data/zsre/zsre_mend_eval.json.gz, skip: 300, first: 5000}
      training_steps: 500
      learning_rate: 1.0e-3
      validations: 5
    datasets:
      - {name: zsre, path: data/zsre/zsre_mend_eval.json.gz, target: alternative, first: 300, neighbors: 40}
    editors:
      - {<<: *first, learning_rate: 2.0e-5}
      - *all
      - &paraphrases {name: knowledge-editor, label: KL + paraphrases, train: *zsre, paraphrases: true,
                      layers: [1, 3, 5], matrices: mlp, training_steps: 800, edits_per_step: 4, others: 3,
                      validations: 8, validation_facts: 120,
                      start_step: 0.15, learning_rate: 1.0e-4, multiplier_learning_rate: 0.5}
      - {<<: *paraphrases, label: KL + paraphrases + loop, loops: 5}
    edits: 100
    protocol: independent
