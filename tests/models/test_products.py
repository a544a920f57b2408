"""Our kernels and number types, against a network as transformers loads it."""

import pytest
import tiny
import torch
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

from factflow.models import products
from factflow.models.loading import adopt, load_model

TOKENS = [[4, 5, 6, 7]]


def logits_and_gradient(network):
    embedded = network.get_input_embeddings()(torch.tensor(TOKENS, device=network.device)).requires_grad_()
    logits = network(inputs_embeds=embedded).logits
    return logits, torch.autograd.grad(logits[0, -1, 9], embedded)[0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_a_checkpoint_keeps_its_type_and_computes_in_float32(tmp_path, device, architecture, dtype):
    model = load_model(tiny.save_model(tmp_path, architecture, dtype=dtype), device, "float32")
    ordinary = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32).to(device)
    margin = 0.05 if architecture == "gemma2" and dtype != torch.float32 else 1e-4  # it scales embeddings in 16 bits
    assert_close(logits_and_gradient(model.network), logits_and_gradient(ordinary), atol=margin, rtol=1e-4)

    model.weights.add(model.architecture.name(1), torch.ones(1, 32), torch.ones(1, model.shape.mlp_width))
    wide = {name for name, weight in model.network.named_parameters() if weight.ndim == 2 and weight.dtype != dtype}
    assert wide == (set() if dtype == torch.float32 else {model.architecture.name(1)})


@pytest.mark.parametrize("avx512", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
def test_either_processors_kernel_gives_the_product_and_its_gradient(monkeypatch, avx512, transposed):
    monkeypatch.setattr(products, "has_avx512", lambda: avx512)
    draws = torch.Generator("cpu").manual_seed(0)
    inputs, matrix, bias = (torch.randn(shape, generator=draws, device="cpu") for shape in [(2, 3, 7), (5, 7), (5,)])
    found = products.product(inputs.requires_grad_(), matrix.T.contiguous().T if transposed else matrix, bias)
    assert_close(found, inputs @ matrix.T + bias)
    assert_close(torch.autograd.grad(found.sum(), inputs)[0], matrix.sum(0).expand(2, 3, 7))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_model_for_editing_can_run_as_exported(load, dtype):
    editing, exported = load("llama", dtype=dtype), load("llama", precision=None, dtype=dtype)
    tokens, change = torch.tensor(TOKENS, device=editing.device), (torch.ones(1, 32), torch.full((1, 96), 0.01))
    before = editing.network(tokens).logits
    editing.weights.add(editing.architecture.name(1), *change)
    editing.undo()
    with editing.as_exported():
        for model in (editing, exported):
            model.weights.add(model.architecture.name(1), *change)
        assert_close(editing.network(tokens).logits, exported.network(tokens).logits, atol=0, rtol=0)
        editing.undo()
    assert_close(editing.network(tokens).logits, before, atol=0, rtol=0)


def test_the_bfloat16_copy_of_a_matrix_follows_its_edits(model):
    model.mixed = True
    keys = torch.ones(1, 128, device=model.device)
    with model.fast():
        before = model.architecture.linear(0)(keys)
    model.weights.add(model.architecture.name(0), torch.ones(1, 32), torch.ones(1, 128))
    with model.fast():
        assert_close(model.architecture.linear(0)(keys), before + 128, atol=1, rtol=0)


@pytest.mark.parametrize(("offset", "mixed"), [(0, True), (3000, False)])
def test_mixed_keeps_to_float32_where_bfloat16_would_spoil_the_gradients(tmp_path, device, monkeypatch, offset, mixed):
    monkeypatch.setattr("factflow.models.base.has_bfloat16", lambda _: True)
    network = AutoModelForCausalLM.from_pretrained(tiny.save_model(tmp_path))
    with torch.no_grad():  # added to every attention key, it changes nothing in exact arithmetic
        network.transformer.h[2].attn.c_attn.bias[32:64] += offset
    assert adopt(network, tiny.tokenizer(), torch.device(device), "mixed").mixed == mixed


def test_a_weight_that_is_trained_gets_its_gradient(model):
    weight = model.architecture.linear(0).weight.requires_grad_()
    model.network(torch.tensor(TOKENS, device=model.device)).logits[0, -1, 9].backward()
    assert weight.grad.norm() > 0
