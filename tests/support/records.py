"""Records in the benchmarks' formats, about made-up things."""

import json

import numpy as np


def counterfact(case, relation="P1", subject="Ora Island"):
    return {
        "case_id": case,
        "requested_rewrite": {
            "prompt": "{} lies near",
            "relation_id": relation,
            "subject": subject,
            "target_new": {"str": "Port Ansel", "id": "Q1"},
            "target_true": {"str": "Oran", "id": "Q2"},
        },
        "paraphrase_prompts": [f"Sailors find {subject} near", f"Tin is mined. {subject} is near"],
        "neighborhood_prompts": ["Pell Abbey lies near", "Lake Barrow lies near", "The old harbour lies near"],
        "generation_prompts": [f"{subject} is", f"Near {subject} lies"],
    }


def zsre(subject="Mira Holt", alt=" the drum "):
    return {
        "subject": subject,
        "src": f"What does {subject} play?",
        "rephrase": f"The instrument of {subject} is?",
        "pred": "bells",
        "alt": alt,
        "answers": ["the green flute", "flute"],
        "loc": "nq question: where is tin mined",
        "loc_ans": "in Kestria",
    }


def knowedit(**changes):
    return {
        "subject": "Lusk",
        "prompt": "Lusk trades in",
        "target_new": "tin",
        "ground_truth": "fish",
        "rephrase": "Lusk sells",
        "portability": {"Reasoning": [{"prompt": "The metal of Lusk is", "ground_truth": [["tin", "Sn"], ["tin"]]}]},
        "locality": {"Relation_Specificity": [{"prompt": "Lusk lies in", "ground_truth": "Kestria"}]},
    } | changes


def write_references(folder):
    """In ROME's three files, for the target of `counterfact`."""
    folder.mkdir(exist_ok=True)
    samples = [
        {"name": "Tor Isle", "text": "It lies off Port Ansel."},
        {"name": "Low Key", "text": "Port and harbour."},
    ]
    snippets = [{"relation_id": "P1", "target_id": "Q1", "samples": samples}]
    (folder / "attribute_snippets.json").write_text(json.dumps(snippets))
    (folder / "tfidf_vocab.json").write_text(json.dumps({"tin": 3, "port": 0, "ansel": 1, "harbour": 2}))
    np.save(folder / "idf.npy", np.array([1.0, 2.0, 3.0, 4.0]))
    return folder
