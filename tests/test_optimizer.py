import pytest
import torch

from cardfast import Recipe
from cardfast.training.muon import orthogonalized
from cardfast.training.optimizer import RecipeOptimizer


@pytest.mark.parametrize("scale", [1e-8, 1, 1e6])
@pytest.mark.parametrize("rank", [0, 1, 2, 48])
def test_a_muon_step_has_its_stated_size_whatever_the_gradient(scale, rank):
    rng = torch.Generator().manual_seed(rank)
    weight = torch.randn(200, 48, generator=rng)
    weight.grad = scale * torch.randn(200, rank, generator=rng) @ torch.randn(rank, 48, generator=rng)
    before = weight.clone()
    RecipeOptimizer([[weight], []], Recipe(optimizer="muon", lr=0.002)).step()
    assert (weight - before).norm() / before.norm() == pytest.approx(0.01 if rank else 0, abs=1e-5)


@pytest.mark.parametrize(("side", "strip"), [(5, 5), (64, 64), (67, 67), (80, 40), (160, 40), (192, 64)])
@pytest.mark.parametrize("rank", [2, 200])
def test_each_strip_takes_three_newton_schulz_steps(side, strip, rank):
    rng = torch.Generator().manual_seed(side)
    matrix, expected = torch.randn(side, rank, generator=rng) @ torch.randn(rank, 200, generator=rng), []
    for rows in matrix.double().split(strip):
        left, values, right = torch.linalg.svd(rows / rows.norm(), full_matrices=False)
        for _ in range(3):
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        expected.append((left * values @ right).float())
    torch.testing.assert_close(orthogonalized(matrix), torch.cat(expected), atol=1e-4, rtol=0)
    torch.testing.assert_close(orthogonalized(matrix.T), torch.cat(expected).T, atol=1e-4, rtol=0)
