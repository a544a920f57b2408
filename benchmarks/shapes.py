"""Random weights in the shapes of large models, with every step forced. Needs only torch and transformers."""

import random

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, GPT2Config, LlamaConfig, PreTrainedTokenizerFast

from benchmarks.timing import measured, product_rate, report
from factflow.common.progress import silent
from factflow.data.cases import Case, Probe, Request
from factflow.editors import dipedit
from factflow.evaluation import answers, perplexity, recall
from factflow.models.device import choose_device, peak_memory_mb
from factflow.models.loading import adopt
from factflow.statistics.covariance import covariances
from factflow.statistics.null_space import split_directions

WORDS = [f"w{number}" for number in range(2000)]
SHAPES = {  # config, the checkpoint's type, the published layers
    "small": (
        GPT2Config(n_embd=64, n_layer=4, n_head=4, vocab_size=len(WORDS), bos_token_id=0, eos_token_id=0),
        torch.float32,
        (0, 1),
    ),
    "gpt2-xl": (GPT2Config(n_embd=1600, n_layer=48, n_head=25), torch.float32, (13, 14, 15, 16, 17)),
    "llama-3-8b": (
        LlamaConfig(
            hidden_size=4096, intermediate_size=14336, num_hidden_layers=32, num_key_value_heads=8, vocab_size=128256
        ),
        torch.bfloat16,
        (4, 5, 6, 7, 8),
    ),
}


def word_tokenizer():
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, unk_token=WORDS[0]))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer)


def random_network(shape, device):
    config, dtype, _ = SHAPES[shape]
    torch.manual_seed(0)
    with torch.device(device):
        return AutoModelForCausalLM.from_config(config, dtype=dtype)


def words(draws, count):
    return " ".join(draws.choices(WORDS, k=count))


def random_fact(number, draws):
    """With about CounterFact's lengths, but with neighbours that share no beginning, as real ones often do."""
    subject, new, old = words(draws, 4), words(draws, 1), words(draws, 1)
    request = Request.of(f"{words(draws, draws.randint(0, 3))} {{}} {words(draws, draws.randint(1, 6))}", new, subject)
    prompts = [("edit", request.prompt)] + [("paraphrase", words(draws, 18)) for _ in range(2)]
    prompts += [("neighbor", words(draws, 8)) for _ in range(10)]
    return Case(number, request, tuple(Probe(kind, prompt, new, old) for kind, prompt in prompts))


def run(options):
    device, draws, layers = choose_device(options.device), random.Random(0), SHAPES[options.shape][2]
    model = adopt(random_network(options.shape, device), word_tokenizer(), device, "mixed")
    rate = product_rate(device, torch.bfloat16 if model.mixed else torch.float32)
    report(f"Matrix-product rate, {'bfloat16' if model.mixed else 'float32'}", f"{rate / 1e9:.0f} GFLOP/s")

    windows = [model.tokens.encode(words(draws, 256)) for _ in range(options.tokens // 256)]
    with measured() as cost:
        found = covariances(model, layers, windows)
    report(f"Covariance of {len(layers)} layers, {options.tokens:,} tokens", f"{cost.seconds:.1f} s")
    with measured() as cost:
        splits = {
            layer: {name: value.cpu() for name, value in split_directions(found.pop(layer).to(device), None).items()}
            for layer in layers
        }
    report("Null spaces", f"{cost.seconds:.1f} s")

    contexts = ("{}", *(words(draws, 11) + " {}" for _ in range(5)))
    editor = dipedit.DipEdit(
        model, dipedit.Settings(layers=layers, contexts=contexts, stop_loss=0), supply=lambda need: splits[need.layer]
    )
    editor.prepare()
    facts = [random_fact(number, draws) for number in range(options.edits)]
    saves = []
    with measured() as cost:
        for start in range(0, len(facts), 100):
            editor.edit([fact.request for fact in facts[start : start + 100]])
            saves.append(editor.save())
    report(f"{len(facts):,} DipEdit edits in rounds of 100", f"{cost.seconds:.1f} s")

    editor.reset()
    with model.as_exported():
        for saved in saves:
            editor.restore(saved)
        with measured() as cost:
            recall.evaluate(model, silent, dict(enumerate(facts, start=1)))
        report(f"Recall of {len(facts):,} facts", f"{cost.seconds:.1f} s")
        with measured() as cost:
            answers.evaluate(model, silent, dict(enumerate(facts, start=1)))
        report(f"Free generation for {len(facts):,} facts", f"{cost.seconds:.1f} s")
        with measured() as cost:
            perplexity.evaluate(model, silent, windows[:32])
        report(f"Perplexity on {256 * len(windows[:32]):,} tokens", f"{cost.seconds:.1f} s")
    report("Peak memory", f"{peak_memory_mb(device):,.0f} MB")
