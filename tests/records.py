"""Records in the benchmarks' formats, about made-up things."""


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
        "generation_prompts": [f"{subject} is"],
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
