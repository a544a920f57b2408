"""The fast path against the plain algorithm, on real GPT-2 and CounterFact's tuning split."""

from collections import defaultdict
from dataclasses import replace
from itertools import islice
from statistics import fmean, harmonic_mean

import torch
from transformers import AutoModelForCausalLM

from benchmarks import plain
from benchmarks.timing import measured, product_rate, report
from factflow.common.progress import silent
from factflow.data.corpus import file_text
from factflow.data.dataset import Selection
from factflow.data.formats import read_dataset
from factflow.editors import alphaedit
from factflow.editors.parts.contexts import Contexts, rows_of
from factflow.evaluation import answers, recall
from factflow.models.decoder import Decoder
from factflow.models.device import has_bfloat16
from factflow.models.loading import load_model
from factflow.statistics.covariance import covariances
from factflow.statistics.null_space import split_directions

GPT2 = "openai-community/gpt2"
SETTINGS = alphaedit.Settings(layers=(1, 2, 3), steps=20, learning_rate=0.5, threshold=0.02, ridge=10)
TUNING_SPLIT = 10_000
SINGLE_FACTS, RECALL_FACTS = 5, 30


def load(options):
    model = load_model(GPT2, options.device, "float32")
    network = AutoModelForCausalLM.from_pretrained(GPT2).to(model.device)  # as it comes, with torch's own kernels
    facts = read_dataset(options.counterfact, Selection(skip=TUNING_SPLIT)).facts[: options.facts]
    return model, Decoder(network, model.tokens.tokenizer), facts


def generation(options):
    model, ordinary, facts = load(options)
    facts = facts[:RECALL_FACTS]
    with measured() as cost:
        rows = answers.evaluate(model, silent, dict(enumerate(facts, start=1)))["answers"]
    with measured() as baseline:
        expected = [plain.reply(ordinary, row["prompt"], row["target"]) for row in rows]
    rate = product_rate(model.device, torch.float32)
    report(f"Free generation for {len(facts)} facts", versus(cost, baseline, len(facts), rate))
    same = sum(row["text"] == text for row, text in zip(rows, expected, strict=True))
    report("  Replies that equal those of `generate`", f"{same} of {len(rows)}")


def run(options):
    model, ordinary, facts = load(options)
    settings = replace(SETTINGS, contexts=tuple(Contexts(model, SETTINGS, seed=0).templates()))
    rate = product_rate(model.device, torch.float32)
    report("Matrix-product rate, float32", f"{rate / 1e9:.0f} GFLOP/s")

    tokens = list(islice(model.tokens.stream(file_text(options.corpus)), 32768))
    with measured() as cost:
        found = covariances(
            model, settings.layers, [tokens[start : start + 256] for start in range(0, len(tokens), 256)]
        )
    report("Covariance of 3 layers, 32,768 tokens", f"{cost.seconds:.1f} s, {cost.share_of(rate)} of the rate")
    splits = {layer: split_directions(covariance, settings.threshold) for layer, covariance in found.items()}

    def fast(model, rounds):
        editor = alphaedit.AlphaEdit(model, settings, supply=lambda need: splits[need.layer])
        editor.reset()
        editor.prepare()
        with measured() as cost:
            for facts in rounds:
                editor.edit([fact.request for fact in facts])
        return cost

    def slow(rounds):
        solve = plain.alphaedit_solve(
            {layer: split["used"].to(model.device, torch.float32) for layer, split in splits.items()}, settings.ridge
        )
        for layer in settings.layers:
            ordinary.architecture.matrix(layer).copy_(base[layer])
        with measured() as cost:
            for facts in rounds:
                plain.edit(
                    ordinary,
                    [rows_of(fact.request, settings.contexts, model.tokens) for fact in facts],
                    settings,
                    solve,
                )
        return cost

    base = {layer: model.architecture.matrix(layer).clone() for layer in settings.layers}
    compare_recall(model, ordinary, facts[:RECALL_FACTS], rate)

    singles = [[fact] for fact in facts[:SINGLE_FACTS]]
    report(f"One fact at a time, {len(singles)} facts", versus(fast(model, singles), slow(singles), len(singles), rate))

    baseline = slow([facts])
    report(f"A round of {len(facts)}, float32", versus(fast(model, [facts]), baseline, len(facts), rate))
    ours, theirs = records(model, facts), records(ordinary, facts)
    gap = max(abs(one["logprob"] - other["logprob"]) for one, other in zip(ours, theirs, strict=True))
    report(
        "  Score, fast and plain; largest gap in log-probability", f"{score(ours):.1f}, {score(theirs):.1f}; {gap:.4f}"
    )

    mixed = load_model(GPT2, options.device, "mixed")
    if has_bfloat16(model.device):
        rate = product_rate(model.device, torch.bfloat16)
        report("Matrix-product rate, bfloat16", f"{rate / 1e9:.0f} GFLOP/s")
    report(f"A round of {len(facts)}, mixed", versus(fast(mixed, [facts]), baseline, len(facts), rate))
    report("  Score", f"{score(records(mixed, facts)):.1f}")


def compare_recall(model, ordinary, facts, rate):
    with measured() as cost:
        rows = records(model, facts)
    with measured() as baseline:
        expected = [plain.logprob(ordinary, model.tokens.example(row["prompt"], row["target"], "")) for row in rows]
    report(f"Recall of {len(facts)} facts", versus(cost, baseline, len(facts), rate))
    report(
        "  Largest gap in log-probability",
        f"{max(abs(row['logprob'] - value) for row, value in zip(rows, expected, strict=True)):.4f}",
    )


def versus(cost, baseline, facts, rate):
    times = f"{cost.seconds / facts:.3f} s a fact against {baseline.seconds / facts:.2f}"
    return f"{baseline.seconds / cost.seconds:.1f}x: {times}, {cost.share_of(rate)} of the rate"


def records(model, facts):
    return recall.evaluate(model, silent, dict(enumerate(facts, start=1)))["probes"]


def score(rows):
    """CounterFact's Score. Every fact has as many prompts of a kind, so one mean does for the two."""
    wins = defaultdict(list)
    for new, old in zip(rows[::2], rows[1::2], strict=True):
        margin = new["logprob"] / new["tokens"] - old["logprob"] / old["tokens"]
        wins[new["kind"]].append(margin < 0 if new["kind"] == "neighbor" else margin > 0)
    return 100 * harmonic_mean([fmean(each) for each in wins.values()])
