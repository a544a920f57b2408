# De Cao et al.'s two tasks at the paper's size. We have not run this: see docs/papers.md.
# Put their four files, linked from github.com/nicola-decao/KnowledgeEditor, into data/kilt. They bring paraphrases.
# The fine-tuning's schedule and Zhu et al.'s bounds are ours.
experiments:
  - name: 'knowledge_editor/main: fact checking'
    models: [google-bert/bert-base-uncased]
    fine_tune: {train: &fever data/kilt/fever-train-kilt.jsonl, training_steps: 10000}
    datasets:
      - {name: fever, path: data/kilt/fever-dev-kilt.jsonl, neighbors: 256}
    editors:
      - &first {name: ft, label: first layer, trains: block, layers: [0],
                optimizer: rmsprop, learning_rate: 1.0e-5, until: correct, steps: 1000}
      - &all {<<: *first, label: all layers, trains: all_blocks}
      - &zhu_first {<<: *first, name: ft-l, label: "Zhu et al., first layer", epsilon: 5.0e-4}
      - &zhu_all {<<: *all, name: ft-l, label: "Zhu et al., all layers", epsilon: 5.0e-5}
      - &checker {name: knowledge-editor, label: KL, train: *fever, training_steps: 50000, others: 255,
                  sweep: {paraphrases: [false, true], loops: [1, 5]}}
      - {<<: *checker, label: L2, constraint: l2, sweep: {}}
    protocol: independent
  - name: 'knowledge_editor/main: question answering'
    models: [facebook/bart-base]
    fine_tune: {train: &zsre data/kilt/structured_zeroshot-train-new_annotated_final.jsonl, training_steps: 50000}
    datasets:
      - {name: zsre, path: data/kilt/structured_zeroshot-dev-new_annotated_final.jsonl, neighbors: 64}
    editors:
      - *first
      - *all
      - *zhu_first
      - *zhu_all
      - &answerer {<<: *checker, train: *zsre, training_steps: 200000, others: 63}
      - {<<: *answerer, label: L2, constraint: l2, sweep: {}}
    protocol: independent
