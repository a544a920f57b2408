"""CrispEdit's projection, and its rounds against the algorithm written plainly."""

import pytest
import torch
from editors import ROUNDS, build, change, examples
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from benchmarks import plain
from factflow.editors.crispedit import FlatDirections
from factflow.editors.settings import Covariance, OrdinaryText


def projector(keys, gradients, energy):
    """Onto the eigenvectors of S ⊗ A that are left when the strongest, up to a share of the trace, are taken out."""
    values, vectors = torch.linalg.eigh(torch.kron(gradients.double().contiguous(), keys.double().contiguous()))
    stronger = values.flip(0).cumsum(0).flip(0) - values
    flat = vectors[:, stronger >= energy * values.sum()]
    return (flat @ flat.T).float()


@given(seed=st.integers(0, 10**6), energy=st.floats(0.1, 0.99), experts=st.integers(1, 2))
def test_the_projection_is_idempotent_and_equals_the_kronecker_products(seed, energy, experts):
    draws = torch.Generator().manual_seed(seed)
    keys, outputs, gradient = (
        torch.randn(*size, generator=draws) for size in [(experts, 3, 9), (4, 9), (4, 3 * experts)]
    )
    keys, outputs = keys @ keys.mT, outputs @ outputs.T
    project = FlatDirections(keys.squeeze(0), outputs, energy)
    expected = projector(torch.block_diag(*keys), outputs, energy) @ gradient.flatten()
    assert_close(project(gradient).flatten(), expected, atol=1e-3, rtol=0)
    assert_close(project(project(gradient)), project(gradient), atol=1e-4, rtol=0)


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_rounds_equal_the_plain_algorithm(load, architecture):
    editor, slow = build("crispedit", load(architecture), steps=3, mini_batch=3), load(architecture)
    linear, tokens = slow.architecture.linear(1), len(editor.supply(OrdinaryText())["tokens"])
    sums = [tokens * editor.supply(Covariance(1, of))["covariance"].to(slow.device) for of in ("text", "gradients")]
    total = torch.zeros_like(slow.architecture.matrix(1), requires_grad=True)
    adam, seen = torch.optim.Adam([total], editor.settings.learning_rate), {}

    def edited(_, inputs, outputs):
        seen.update(keys=inputs[0], outputs=outputs + inputs[0] @ total.T)
        return seen["outputs"]

    def losses(example):
        logits = slow.network(plain.padded(slow, [example.inputs]), use_cache=False).logits[0, -len(example.answer) :]
        return -logits.log_softmax(-1)[range(len(logits)), example.answer]

    linear.register_forward_hook(edited)
    for requests in ROUNDS[:2]:
        editor.edit(requests)
        project = FlatDirections(*sums, editor.settings.energy)
        for state in adam.state.values():
            state["exp_avg"] = project(state["exp_avg"])
        for _ in range(3):
            loss = sum(losses(example).mean() for example in examples(slow, requests)) / len(requests)
            total.grad = project(torch.autograd.grad(loss, total)[0])
            adam.step()
        for example in examples(slow, requests):
            [gradients] = torch.autograd.grad(losses(example).sum(), seen["outputs"])
            for moment, rows in zip(sums, (seen["keys"].detach(), gradients), strict=True):
                moment += rows[0, -len(example.answer) :].T @ rows[0, -len(example.answer) :]
    assert (change(editor.model, 1) - total).norm() < 1e-2 * total.norm()
    assert editor.model.weights.changed() == [slow.architecture.name(1)]


def test_a_fact_edited_alone_adds_no_curvature_and_can_be_restored(load):
    editor = build("crispedit", load())
    next(editor.edit_each(ROUNDS[0]))
    assert not editor.curvature.save().tensors
    saved, edited = editor.save(), change(editor.model, 1)
    editor.reset()
    editor.restore(saved)
    assert edited.any()
    assert_close(change(editor.model, 1), edited)
