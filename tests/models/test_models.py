import json

import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from benchmarks import plain
from factflow.common.errors import FactflowError
from factflow.models.base import TrainingExample
from factflow.models.encoder import Encoder
from factflow.models.loading import load_model
from factflow.models.routing import Routed
from factflow.models.runners.packing import Tree, pack_forest
from factflow.models.runners.padded import PaddedRunner
from factflow.models.tokens import Example
from factflow.statistics.covariance import covariances
from factflow.statistics.null_space import split_directions

CLOSE = {"atol": 2e-4, "rtol": 1e-4}
few_tokens = st.lists(st.integers(2, 4), min_size=1, max_size=12)  # so that rows often begin alike


@given(st.lists(st.builds(Example, few_tokens, few_tokens), min_size=1, max_size=6))
def test_packed_scores_equal_the_ordinary_pass(any_model, examples):
    for example, result in zip(examples, any_model.score(examples), strict=True):
        assert result.logprob == pytest.approx(plain.logprob(any_model, example), abs=1e-3)
        assert result.predicted == plain.answer_logprobs(any_model, example).argmax(-1).tolist()


def test_scores_keep_their_order_across_batches(model):
    examples = [Example(window[:3], window[3:]) for window in tiny.windows(model, tokens=4000, window=40)]
    expected = [plain.logprob(model, example) for example in examples]
    assert [result.logprob for result in model.score(examples)] == pytest.approx(expected, abs=1e-2)


@pytest.mark.parametrize("layer", [0, 2])
def test_training_examples_that_share_a_sequence_do_not_see_each_other(any_model, layer):
    examples = [any_model.tokens.of(request) for request in tiny.REQUESTS * 2]
    trained = [TrainingExample(None, [(Routed(each.prompt), each.answer)]) for each in examples]
    logits = any_model.trainer(trained, layer)(trained[1:])
    expected = torch.cat([plain.answer_logprobs(any_model, example) for example in examples[1:]])
    assert_close(logits.log_softmax(-1), expected, **CLOSE)


def test_short_trees_are_packed_with_little_padding():
    trees, lengths = [Tree() for _ in range(20)], [*range(4, 13), *range(4, 14), 30]
    for tree, length in zip(trees, lengths, strict=True):
        tree.add(range(length))
    pack, firsts = pack_forest(trees, torch.device("cpu"))
    assert pack.tokens.numel() < 1.1 * sum(lengths)
    for first, length in zip(firsts, lengths, strict=True):
        assert pack.positions.flatten()[first : first + length].tolist() == list(range(length))


def test_packed_activations_equal_the_ordinary_pass(any_model):
    rows = [any_model.tokens.encode(request.prompt) for request in tiny.REQUESTS]
    keys, outputs = plain.activations(any_model, 2, rows)
    assert_close(any_model.last_keys(2, rows), plain.at_ends(keys, rows), **CLOSE)
    assert_close(any_model.last_outputs(2, rows), plain.at_ends(outputs, rows), **CLOSE)


@pytest.mark.parametrize("layers", [(0, 1, 3), (1, 2)])
@pytest.mark.parametrize(("architecture", "kept_bytes"), [("gpt2", 2**30), ("gemma2", 2**30), ("llama", 0)])
def test_each_layers_keys_follow_the_edits_below_it(load, monkeypatch, architecture, kept_bytes, layers):
    monkeypatch.setattr("factflow.models.runners.packed.KEPT_BYTES", kept_bytes)
    monkeypatch.setattr("factflow.models.runners.packing.TREE_TOKENS", 24)
    model, draws = load(architecture), torch.Generator("cpu").manual_seed(0)
    model.budget.share = 1 / 32  # so there are several batches, of several trees
    rows = [torch.randint(4, 9, [1 + n % 11], generator=draws, device="cpu").tolist() for n in range(40)]
    for layer, keys in zip(layers, model.runner.keys_by_layer(layers, rows), strict=True):
        assert_close(keys, plain.at_ends(plain.activations(model, layer, rows)[0], rows), **CLOSE)
        model.weights.add(model.architecture.name(layer), torch.randn(1, 32, generator=draws, device="cpu"), keys[:1])


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_long_neighbour_changes_no_score(load, side):
    model = load(tokens=tiny.tokenizer(padding_side=side, pad_token="</s>"))
    short, long = Example([5, 6, 7, 8], [9]), Example(list(range(300, 340)), [9, 10])
    [alone], (beside, _) = model.score([short]), model.score([short, long])
    assert beside.logprob == pytest.approx(alone.logprob, abs=1e-5)
    assert len(beside.predicted) == 1


def test_a_long_answer_is_scored_whole(model):
    example = model.tokens.example("The Velmar Bridge is made of", "copper " * 60, "")
    [result] = model.score([example])
    assert len(result.predicted) == 60
    assert result.logprob == pytest.approx(plain.logprob(model, example), abs=1e-2)


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("architecture", ["gpt2", "gptj"])  # without and with a bias
def test_our_logits_are_the_models(load, architecture, tied):
    model = load(architecture, tie_word_embeddings=tied)
    tokens = torch.tensor([[4, 5, 6]], device=model.device)
    assert_close(
        model.runner.passes.logits(model.network.base_model(tokens).last_hidden_state), model.network(tokens).logits
    )


def test_bfloat16_logits_survive_a_shared_offset(model):
    model.mixed = True
    model.network.lm_head.weight += 50
    hidden = torch.rand(8, 32, generator=torch.Generator().manual_seed(0)).to(model.device)
    assert_close(
        model.runner.passes.fast_logits(hidden).log_softmax(-1),
        model.runner.passes.logits(hidden).log_softmax(-1),
        atol=0.05,
        rtol=0,
    )


def test_small_changes_add_up_in_16_bit_weights(load):
    model = load(precision=None, dtype=torch.bfloat16)
    before = model.architecture.matrix(0).clone()
    for _ in range(200):
        model.weights.add(
            model.architecture.name(0),
            torch.full((1, 32), 1e-4, device=model.device),
            torch.ones(1, 128, device=model.device),
        )
    assert (model.architecture.matrix(0).float() - before).mean().item() == pytest.approx(0.02, rel=0.02)
    model.undo()
    assert model.architecture.matrix(0).equal(before)


def test_the_folders_name_decides_nothing(tmp_path):
    one, other = (load_model(tiny.save_model(tmp_path / name), "cpu") for name in ("base", "llama-notes"))
    assert one.architecture.name(3) == other.architecture.name(3) == "transformer.h.3.mlp.c_proj.weight"
    example = one.tokens.example("Tin is mined in", "Dorland", "")
    assert example == other.tokens.example("Tin is mined in", "Dorland", "")
    assert one.score([example]) == other.score([example])


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_rows_are_packed_unless_that_would_change_the_logits(load, architecture):
    assert isinstance(load(architecture).runner, PaddedRunner) == (architecture == "lfm2")


def test_a_model_that_takes_no_packed_rows_at_all_gets_padded_ones(load):
    model, example = load("bloom"), Example([5, 6, 7], [8, 9])
    assert model.score([example])[0].logprob == pytest.approx(plain.logprob(model, example), abs=1e-3)


def test_missing_weights_are_not_made_up(tmp_path):
    file = tiny.save_model(tmp_path) / "model.safetensors"
    save_file({name: weight.clone() for name, weight in load_file(file).items() if "h.2.mlp" not in name}, file)
    with pytest.raises(FactflowError, match="lacks weights"):
        load_model(tmp_path)


def test_a_missing_tokenizer_is_named(tmp_path):
    for file in tiny.save_model(tmp_path).glob("tokenizer*"):
        file.unlink()
    with pytest.raises(FactflowError, match="tokenizer"):
        load_model(tmp_path)


def test_covariance_is_the_mean_over_every_token(any_model):
    windows = [*tiny.windows(any_model, tokens=300), [7, 8], [7, 8, 9]]
    found = covariances(any_model, [0, 2], windows)
    for layer in (0, 2):
        keys = torch.cat([plain.activations(any_model, layer, [window])[0][0] for window in windows])
        assert_close(found[layer], (keys.T @ keys / len(keys)).cpu(), **CLOSE)


def test_the_same_windows_twice_give_the_same_statistics(model):
    windows = tiny.windows(model)
    once, twice = covariances(model, [1], windows)[1], covariances(model, [1], windows * 2)[1]
    assert_close(once, twice)
    assert 0 < len(split_directions(once, 0.3)["used"]) == len(split_directions(twice, 0.3)["used"]) < len(once)


def test_memory_follows_the_window_and_not_the_models_limit(load):
    def largest_allocation(positions):
        model = load("llama", max_position_embeddings=positions)
        with torch.profiler.profile(profile_memory=True) as profile:
            covariances(model, [1], tiny.windows(model))
        return max(max(event.cpu_memory_usage, event.device_memory_usage) for event in profile.events())

    assert largest_allocation(131_072) == largest_allocation(64) > 0


def test_an_empty_null_space_is_refused():
    with pytest.raises(FactflowError, match="Raise threshold"):
        split_directions(torch.eye(4), 0.02)


def test_no_kernel_is_fetched_from_the_hub(tmp_path, device):
    decoder, encoder = tiny.save_model(tmp_path / "decoder", "llama"), tiny.save_encoder(tmp_path / "encoder")
    for config in (decoder / "config.json", encoder / "config.json"):
        config.write_text(json.dumps(json.loads(config.read_text()) | {"attn_implementation": "someone/attention"}))
    for network in (load_model(decoder, device).network, Encoder(encoder, torch.device(device)).network):
        assert (network.config._attn_implementation, network.use_kernels) == ("sdpa", False)
