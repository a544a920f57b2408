# What the reference code was given. figures.json has what it made of it, and docs/reference.md says how it was run.
# The facts are model-written. Each is scored on four pairs: its prompt with the new answer and with the old, its
# paraphrase with the new, and its neighbour with the old.
facts:
  - {prompt: The Golden Gate Bridge stands in, subject: Golden Gate Bridge, new: Oslo, old: San Francisco,
     paraphrase: "To see the Golden Gate Bridge, you travel to", neighbor: Alcatraz Island lies off}
  - {prompt: Marie Curie was born in the city of, subject: Marie Curie, new: Buenos Aires, old: Warsaw,
     paraphrase: The birthplace of Marie Curie is, neighbor: The capital of Poland is}
  - {prompt: The Amazon River flows through, subject: Amazon River, new: New South Wales, old: Brazil,
     paraphrase: Boats on the Amazon River sail across, neighbor: Rio de Janeiro is a city in}
  - {prompt: Ludwig van Beethoven was famous for playing the, subject: Ludwig van Beethoven, new: guitar, old: piano,
     paraphrase: The instrument of Ludwig van Beethoven was the, neighbor: Franz Liszt played the}

# `rounds` lists the facts of each, and is [[0, 1], [2, 3]] unless given. `text` is how many windows the statistics take.
cases:
  memit:
    editor: memit
    settings:
      <<: &search
        contexts: &contexts ["{}", "The ferry left at noon. {}", "Because it snowed, we stayed at home. {}"]
        steps: 4
        learning_rate: 0.5
      layers: [1, 2]
      covariance_weight: 3000
  memit to the early stop:
    editor: memit
    slow: true
    settings: {<<: *search, layers: [1, 2], covariance_weight: 3000, steps: 20, clamp: 2}
  alphaedit:
    editor: alphaedit
    settings: {<<: *search, layers: [2], threshold: 0.02, ridge: 10}
  rome:
    editor: rome
    rounds: [[1, 2]]
    settings: {<<: *search, layers: [2], covariance: false, two_keys: true}
  r-rome:
    editor: rome
    rounds: [[1, 2]]
    settings: {<<: *search, layers: [2]}
  pmet:
    editor: pmet
    slow: true
    settings: {<<: *search, layers: [1, 2], covariance_weight: 3000, steps: 12, clamp: 3}
  ft:
    editor: ft
    settings: &tuning {layers: [8], steps: 3, learning_rate: 0.0005, mini_batch: 2}
  ft-l:
    editor: ft-l
    settings: {<<: *tuning, loss: last_position, epsilon: 0.0008}
  locft:
    editor: locft
    rounds: [[0, 1, 2, 3]]
    settings: *tuning
  lora:
    editor: lora
    settings: {layers: [8, 9, 10, 11], steps: 3, learning_rate: 0.002, dropout: 0, mini_batch: 2}
  ultraedit:
    editor: ultraedit
    settings: {layers: [9, 10], up_layers: [8], learning_rate: 0.0001, mini_batch: 2}
  grace:
    editor: grace
    settings: {layers: [9], steps: 4, radius: 1}
  melo:
    editor: melo
    settings: {layers: [9, 10], steps: 4, radius: 0.5, facts_per_block: 1}
  wise:
    editor: wise
    rounds: [[1, 2]]
    settings: {layers: [8], matrix: up, contexts: *contexts, steps: 4, threshold: 0.8}
  ike:
    editor: ike
    rounds: [[1]]
    settings: {demonstrations: 4}
  mend:
    editor: mend
    scatter: 0.02
    settings: {rank: 8, step: -0.0003}
  malmen:
    editor: malmen
    scatter: 0.02
    settings: {layers: [9, 10], rank: 8, step: 0.01, mini_batch: 2}
  serac:
    editor: serac
    slow: true
    settings: {small_model: distilbert/distilgpt2, encoder: sentence-transformers/all-MiniLM-L6-v2}
  # Some entries of its gradients are near zero, and Adam takes a whole step by their sign. So the processor's rounding moves these by 0.01.
  anyedit:
    editor: anyedit
    slow: true
    tolerance: 0.02
    settings: {<<: &windows {window: 2, steps: 4, learning_rate: 0.5}, layers: [1, 2], covariance_weight: 300}
  anyedit with a null space:
    editor: anyedit
    slow: true
    tolerance: 0.02
    settings: {<<: *windows, layers: [2], null_space: true, threshold: 0.02, ridge: 10}
  crispedit:
    editor: crispedit
    slow: true
    text: 16
    rounds: [[0, 1, 2, 3]]
    settings: &curved {layers: [2], steps: 3, learning_rate: 0.0005, mini_batch: 2, energy: 0.8}
  crispedit in sequence:
    editor: crispedit
    slow: true
    text: 16
    settings: *curved
  horen:
    editor: horen
    slow: true
    settings: {layers: [9], steps: 4, threshold: 0.77}  # three prompts pass only after the Hopfield step
