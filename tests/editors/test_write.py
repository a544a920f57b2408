import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from benchmarks import plain
from factflow.common.errors import FactflowError
from factflow.editors.parts.solver import Solver
from factflow.statistics.null_space import split_directions

D_IN, D_OUT, THRESHOLD = 48, 8, 0.02
seeds, sizes = st.integers(0, 2**32), st.integers(1, 60)


def draw(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def covariance():
    basis = torch.linalg.qr(draw(D_IN, D_IN)).Q
    return basis * torch.logspace(-4, 0, D_IN, dtype=torch.float64) @ basis.T


def used(covariance):
    return split_directions(covariance, THRESHOLD)["used"]


def projection(covariance):
    values, vectors = torch.linalg.eigh(covariance)
    return vectors[:, values < THRESHOLD] @ vectors[:, values < THRESHOLD].T


def update(change):
    return change.left.double().T @ change.right.double()


@given(seeds, sizes, st.floats(1, 1e4))
def test_memits_normal_equation_holds(seed, n, weight):
    torch.manual_seed(seed)
    c, keys, residuals = covariance(), draw(n, D_IN), draw(n, D_OUT)
    change = Solver(torch.linalg.inv(weight * c)).solve(keys, residuals)
    assert_close(update(change) @ (weight * c + keys.T @ keys), residuals.T @ keys, atol=1e-3, rtol=1e-3)
    assert change.squared_norm() == pytest.approx(update(change).square().sum().item())


@given(seeds, st.lists(sizes, min_size=1, max_size=12), st.floats(1, 100))
def test_alphaedit_equals_its_dense_solve_and_stays_in_the_null_space(seed, rounds, ridge):
    torch.manual_seed(seed)
    c = covariance()
    writer, solve = Solver(projection(c) / ridge), plain.alphaedit_solve({0: used(c)}, ridge)
    for n in rounds:
        keys, residuals = draw(n, D_IN), draw(n, D_OUT)
        change = writer.solve(keys, residuals)
        writer.protect(change)
        assert_close(update(change), solve(0, keys.T, residuals.T), atol=1e-4, rtol=1e-3)
        assert (update(change) @ (torch.eye(D_IN) - projection(c))).abs().max() < 1e-5


def test_protection_spares_earlier_keys():
    torch.manual_seed(0)
    inverse, earlier, later, residuals = projection(covariance()), draw(5, D_IN), draw(5, D_IN), draw(5, D_OUT)
    protecting = Solver(inverse.clone())
    protecting.protect(protecting.solve(earlier, residuals))
    moved = [
        (update(writer.solve(later, residuals)) @ earlier.T).norm() for writer in (protecting, Solver(inverse.clone()))
    ]
    assert moved[0] < moved[1] / 5


def test_rounding_does_not_build_up_over_thousands_of_single_facts():
    torch.manual_seed(0)
    c = covariance()
    writer, solve = Solver(projection(c) / 10), plain.alphaedit_solve({0: used(c)}, 10)
    for _ in range(5000):
        keys, residuals = draw(1, D_IN), draw(1, D_OUT)
        change, expected = writer.solve(keys, residuals), solve(0, keys.T, residuals.T)
        writer.protect(change)
    assert (update(change) - expected).norm() < 1e-4 * expected.norm()


def test_a_write_that_is_not_finite_is_refused():
    with pytest.raises(FactflowError, match="no finite solution"):
        Solver(torch.eye(D_IN, dtype=torch.float64)).solve(draw(2, D_IN), draw(2, D_OUT) * torch.nan)


@given(seeds, st.lists(st.integers(1, 150), min_size=1, max_size=4), st.floats(1e-3, 100))
def test_an_unprotected_key_is_as_if_it_had_never_been_protected(seed, rounds, ridge):
    torch.manual_seed(seed)
    inverse = projection(covariance()) / ridge
    revising, kept, replaced = Solver(inverse.clone()), inverse.new_zeros(D_IN, D_IN), []
    for number, n in enumerate(rounds):
        keys, names = draw(n, D_IN), [f"{number} {row}" for row in range(n)]
        revising.protect_revisable(dict(zip(names, keys, strict=True)))
        kept += keys[1:].T @ keys[1:]
        replaced.append(names[0])
    revising.unprotect([*replaced, "unknown"])
    keys, residuals = draw(3, D_IN), draw(3, D_OUT)
    found = update(revising.solve(keys, residuals))
    expected = torch.linalg.solve(inverse @ (kept + keys.T @ keys) + torch.eye(D_IN), inverse @ keys.T @ residuals).T
    assert (found - expected).norm() < 1e-3 * expected.norm()


def test_rounding_does_not_build_up_when_keys_are_unprotected_again_and_again():
    torch.manual_seed(0)
    inverse = 10 * projection(covariance())
    revising, once, keys = Solver(inverse.clone()), Solver(inverse.clone()), draw(10, D_IN)
    for _ in range(200):
        named = dict(zip("abcdefghij", keys + 0.1 * draw(10, D_IN), strict=True))
        revising.unprotect(named)
        revising.protect_revisable(named)
    once.protect_revisable(named)
    keys, residuals = draw(3, D_IN), draw(3, D_OUT)
    found, expected = (update(writer.solve(keys, residuals)) for writer in (revising, once))
    assert (found - expected).norm() < 1e-4 * expected.norm()
