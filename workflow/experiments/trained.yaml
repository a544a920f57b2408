# MEND and SERAC at a size for two cores. docs/results.md describes the files in data.
experiments:
  - name: mend
    models: [distilbert/distilgpt2]
    datasets: &report
      - {name: counterfact, path: &counterfact data/counterfact/multi_counterfact.json.gz}
    editors:
      - &mend {name: mend, train: &train {path: *counterfact, skip: 12000, edits: 4000, neighbors: 3},
               rank: 128, training_steps: 2000, edits_per_step: 6, validations: 10,
               learning_rate: 3.0e-5, step: -1.0e-4, step_learning_rate: 1.0e-5}
      - {<<: *mend, label: gentler, edit_weight: 0.04}
      # Before training, it is gradient descent on standardised factors.
      - {name: mend, label: untrained, train: {<<: *train, edits: 500}, rank: 1, training_steps: 0,
         sweep: {step: [-1.0e-5, -3.0e-5, -1.0e-4]}}
    edits: 100
    protocol: independent
    evaluations: [recall]
  - &serac
    name: serac
    models: [openai-community/gpt2]
    datasets: *report
    editors: [{name: serac, train: *train}]
    edits: 100
    protocol: independent
    evaluations: [recall]
  - {<<: *serac, name: serac in sequence, protocol: sequential}
