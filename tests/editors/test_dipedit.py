import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from factflow.editors.dipedit import DECAYS, DipEdit, ProjectionMemory, Settings, is_sound, most_diverse


def memory_of(importance, **settings):
    memory = ProjectionMemory(len(importance), Settings(**settings), "cpu")
    memory.bases, memory.importance = torch.eye(len(importance)).double(), torch.tensor(importance).double()
    return memory


def test_a_case_worked_by_hand():
    memory = ProjectionMemory(4, Settings(energy=0.7, curvature=0.5), "cpu")
    memory.absorb(torch.diag(torch.tensor([3.0, 2, 1, 0]))[:3])  # 9/14 falls short of 0.7, and 13/14 does not
    assert_close(memory.bases.abs(), torch.eye(4).double()[:2])
    assert memory.importance.tolist() == pytest.approx([1, 1.5 * 2 / (0.5 * 2 + 3)])

    memory.absorb(torch.tensor([[0.0, 4, 0, 0], [0, 0, 0, 2]]))  # 16/20 is known already
    assert memory.importance.tolist() == pytest.approx([1, 0.75 + 1])

    memory.absorb(torch.tensor([[1.0, 0, 0, 2]]))  # 1/5 is known
    assert_close(memory.bases.abs(), torch.eye(4).double()[[0, 1, 3]])
    assert memory.importance.tolist() == pytest.approx([1 + 1.5 / 2.5, 1.75, 1])


@given(st.integers(0, 2**32), st.floats(0.1, 1), st.integers(1, 6))
def test_the_fewest_bases_that_cover_the_energy_are_added(seed, energy, contexts):
    torch.manual_seed(seed)
    memory = ProjectionMemory(12, Settings(energy=energy), "cpu")
    for states in torch.randn(8, contexts, 12).double():
        before = len(memory.bases)
        memory.absorb(states)
        shares = (states @ memory.bases.T).square().sum(0) / states.square().sum()
        assert shares.sum() >= energy - 1e-9
        assert len(memory.bases) == before or shares[:-1].sum() < energy


def test_old_bases_gain_the_papers_surrogate_singular_values():
    torch.manual_seed(0)
    memory = ProjectionMemory(12, Settings(energy=0.5, curvature=0), "cpu")  # with α = 0 the gain is σ / max σ
    for states in torch.randn(4, 3, 12).double():
        bases, importance = memory.bases.T, memory.importance
        memory.absorb(states)
    u, values, _ = torch.linalg.svd(bases @ bases.T @ states.T, full_matrices=False)
    surrogate = ((bases.T @ u).square() @ values.square()).sqrt()  # equation 9
    gained = memory.importance[: len(importance)] - importance
    assert_close(gained / gained.max(), surrogate / surrogate.max())


@pytest.mark.parametrize("energy", [0.95, 1.0])
def test_bases_stay_orthonormal_over_thousands_of_facts(energy):
    torch.manual_seed(0)
    memory = ProjectionMemory(64, Settings(energy=energy), "cpu")
    for states in torch.randn(3000, 3, 64) * torch.logspace(2, -2, 64):
        memory.absorb(states)
    assert 1 < len(memory.bases) <= 64
    assert_close(memory.bases @ memory.bases.T, torch.eye(len(memory.bases)).double(), atol=1e-10, rtol=0)


def test_linear_decay_follows_equation_5():
    shares = memory_of([2.0, 9, 1, 5, 3], retention=0.4, floor=0.4).shares()
    assert shares.tolist() == pytest.approx([0.6, 1, 0.4, 1, 0.8])


def test_the_decay_shapes_share_their_ends_and_differ_between():
    importance = list(range(100, 0, -1))
    curves = {decay: memory_of(importance, retention=0.29, floor=0.3, decay=decay).shares() for decay in DECAYS}
    for curve in curves.values():
        assert curve[:29].tolist() == pytest.approx([1] * 29)
        assert curve[-1] == pytest.approx(0.3)
        assert (curve[28:].diff() < 0).all()
    assert curves["exponential"][45] < curves["linear"][45] < curves["sigmoid"][45]


@pytest.mark.parametrize("decay", DECAYS)
def test_strict_projection_removes_all_of_the_gradient_along_the_bases(model, decay):
    editor = DipEdit(
        model,
        Settings(layers=(1,), contexts=tiny.CONTEXTS, threshold=0.3, steps=2, retention=1, decay=decay),
        supply=tiny.statistics(model, [1]),
    )
    editor.prepare()
    assert editor.edit(tiny.REQUESTS[:4]).details["bases"] == len(editor.memory.bases) > 1
    steered = editor.memory.projection()(torch.ones(1, 32, device=model.device))
    assert (steered.double() @ editor.memory.bases.T).abs().max() < 1e-5 < steered.norm()


def test_the_choice_of_contexts_passes_over_copies():
    pool = ["the same text"] * 20 + [f"text {number}" for number in range(6)]
    assert len(set(most_diverse(pool, 4))) == 4
    assert most_diverse(pool, 4)[0] == "the same text"  # nearest the centroid
    assert most_diverse(pool, 4) == most_diverse(pool[::-1], 4)


def test_short_and_degenerate_candidates_are_dropped():
    assert is_sound("Suppose that you have a small boat")
    assert not any(map(is_sound, ["Why not?", "I think I think I think so", "The end of it\n\nChapter two"]))


def test_diverse_contexts_can_be_turned_off(model):
    diverse, ordinary = (
        DipEdit(model, Settings(layers=(1,), diverse_contexts=on)).contexts.templates()[1:] for on in (True, False)
    )
    assert len(set(diverse)) == 5
    assert all(map(str.startswith, ordinary, ["The", "Therefore", "Because", "I", "You"]))
    assert diverse != ordinary
