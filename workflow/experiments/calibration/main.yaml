# Hasegawa et al.'s tables 3 to 10: ten models, three editors and two data sets. We have not run this: see docs/papers.md.
# Put the folder benchmark of the Hugging Face data set zjunlp/KnowEdit at data/knowedit.
experiments:
  - &wikidata
    name: 'calibration/main: WikiData'
    models:
      - meta-llama/Llama-2-7b-hf
      - meta-llama/Llama-2-7b-chat-hf
      - Qwen/Qwen2.5-7B
      - Qwen/Qwen2.5-7B-Instruct
      - meta-llama/Meta-Llama-3-8B
      - meta-llama/Meta-Llama-3-8B-Instruct
      - meta-llama/Llama-3.2-3B
      - meta-llama/Llama-3.2-3B-Instruct
      - mistralai/Mistral-7B-v0.1
      - mistralai/Mistral-7B-Instruct-v0.1
    datasets: [{name: wikidata, path: data/knowedit/wiki_counterfact/test_cf.json}]
    editors:
      - &rome {name: rome, two_keys: true}
      - {name: mend, train: &train data/knowedit/wiki_counterfact/train_cf.json}
      - {name: ike, train: *train}
    protocol: independent
    evaluations: [recall]
    seeds: [42]  # the one seed that the paper states, for MEND on Llama 3.2
  - <<: *wikidata
    name: 'calibration/main: zsRE'
    datasets: [{name: zsre, path: data/knowedit/ZsRE/ZsRE-test-all.json, prompt_suffix: &suffix The answer is}]
    editors:
      - *rome
      - name: mend
        train: &questions
          path: https://memit.baulab.info/data/dsets/zsre_mend_train.json
          first: 10000
          target: alt
          prompt_suffix: *suffix
      - {name: ike, train: *questions}
