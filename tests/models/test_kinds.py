"""Classifiers and encoder-decoders beside decoders, behind one interface."""

import pytest
import tiny
import torch
from torch.testing import assert_close
from transformers import GenerationConfig

from factflow.common.errors import FactflowError
from factflow.models.base import answer_losses
from factflow.models.gradients import gradient_factors, trying
from factflow.models.products import matrix_of
from factflow.models.tokens import Example

every_kind = pytest.mark.parametrize("architecture", ["gpt2", "llama", "gpt_neox", *tiny.TASK_ARCHITECTURES])


def examples(model):
    answers = tiny.LABELS * 2 if model.shape.labels else [request.target for request in tiny.REQUESTS]
    return [
        model.tokens.example(request.prompt, answer, "")
        for request, answer in zip(tiny.REQUESTS[:4], answers, strict=False)
    ]


def plain_logits(model, example):
    """By the network's ordinary pass on this example alone."""
    row = torch.tensor([example.inputs if model.shape.kind == "decoder" else example.prompt], device=model.device)
    if model.shape.kind == "encoder-decoder":
        return model.network(row, labels=row.new_tensor([example.answer])).logits[0]
    logits = model.network(row).logits
    return logits if model.shape.labels else logits[0, -len(example.answer) :]


@every_kind
def test_a_batch_is_read_and_scored_as_each_example_alone(load, architecture):
    model = load(architecture)
    batch = examples(model)
    plain = [plain_logits(model, example) for example in batch]
    assert_close(model.answer_logits(batch), torch.cat(plain), atol=1e-4, rtol=1e-4)
    assert_close(model.reader(batch, 2)(batch[::-1]), torch.cat(plain[::-1]), atol=1e-4, rtol=1e-4)
    for result, logits in zip(model.score(batch + batch, temperatures=[2]), plain + plain, strict=True):
        expected = [(logits / t).log_softmax(-1)[range(len(logits)), result.answer].sum().item() for t in (1, 2)]
        assert [result.logprob, *result.tempered] == pytest.approx(expected, abs=1e-3)
        assert result.predicted == logits.argmax(-1).tolist()


@every_kind
def test_a_prediction_is_the_answer_that_scores_as_correct(load, architecture):
    model = load(architecture)
    model.network.generation_config = own = GenerationConfig(no_repeat_ngram_size=1, num_beams=3, forced_bos_token_id=7)
    prompts = [example.prompt for example in examples(model)]
    said = model.predict(prompts, [3, 6, 6, 6])
    assert len(said[0]) <= 3
    assert all(result.correct for result in model.score(list(map(Example, prompts, said))))
    assert model.network.generation_config is own


@every_kind
def test_the_factors_multiply_to_each_examples_gradient(load, architecture):
    model = load(architecture)
    batch, linears = examples(model), model.matrices([0, 3], "block")
    _, factors = gradient_factors(linears, model.answer_logits, batch)
    weights = [linear.weight.requires_grad_() for linear in linears.values()]
    for number, example in enumerate(batch):
        plain = torch.autograd.grad(answer_losses(plain_logits(model, example), [example]).sum(), weights)
        for (name, linear), gradient in zip(linears.items(), plain, strict=True):
            left, right = factors[name]
            expected = gradient if matrix_of(linear).is_contiguous() else gradient.T
            assert_close(left[number].T @ right[number], expected, atol=1e-4, rtol=1e-3)


@every_kind
def test_each_group_of_a_batch_is_read_with_its_own_change(load, architecture):
    model = load(architecture)
    batch, linears = examples(model), model.matrices([1, 3], "block")
    torch.manual_seed(0)
    changes = {
        name: tuple(0.1 * torch.randn(2, 3, size, device=model.device) for size in matrix_of(linear).shape)
        for name, linear in linears.items()
    }
    with trying(linears, changes):
        tried = model.answer_logits(batch)
    plain = []
    for group in range(2):
        for name, (left, right) in changes.items():
            model.weights.add(f"{name}.weight", left[group], right[group])
        plain += [plain_logits(model, example) for example in batch[2 * group : 2 * group + 2]]
        model.undo()
    assert_close(tried, torch.cat(plain), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("architecture", "layer", "block", "mlp"),
    [
        ("bert", 0, 6, ["dense", "dense"]),
        ("distilbert", 0, 6, ["lin1", "lin2"]),
        ("bart", 0, 16, ["fc1", "fc2"] * 2),
        ("bart", 3, 6, ["fc1", "fc2"]),
        ("t5", 0, 18, ["wi_0", "wi_1", "wo"] * 2),
        ("llama", 0, 7, ["gate_proj", "up_proj", "down_proj"]),
    ],
)
def test_a_layer_is_that_block_of_every_stack(load, architecture, layer, block, mlp):
    model = load(architecture)
    assert len(model.matrices([layer], "block")) == block
    assert [name.rpartition(".")[2] for name in model.matrices([layer], "mlp")] == mlp
    assert not any("attention" in name for name in model.matrices([layer], "mlp"))


def test_a_label_is_found_in_any_letter_case_and_a_wrong_one_is_named(load):
    tokens = load("bert").tokens
    assert tokens.example("Tin", " supports", "").answer == [1]
    with pytest.raises(FactflowError, match=r"line 2: 'refute' is none of .* Allowed: REFUTES, SUPPORTS"):
        tokens.example("Tin", "refute", "line 2")
