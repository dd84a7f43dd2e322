"""A default fit is as good in any units, and is scikit-learn's where that one is sound."""

import pytest
import scipy.sparse
from dense_reference import relative_error
from numpy.testing import assert_allclose
from sklearn.decomposition import NMF

from cukern import GpuConsensusNMF, GpuNMF
from cukern.decomposition import nmf_restarts

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

LOSSES = [{}, *({"solver": "mu", "beta_loss": beta} for beta in (2, 1, 0, 0.5, 6))]
every_loss = pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: str(loss.get("beta_loss")))


@pytest.fixture
def X(rng):
    planted = rng.gamma(1, size=(60, 4)) @ rng.gamma(1, size=(4, 20))
    return planted / planted.mean()


def misfit(model, X):
    W = model.fit_transform(X).astype(float)
    return relative_error(W @ model.components_.astype(float), X.astype(float))


@every_loss
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_default_fit_is_as_good_in_any_units(X, loss, dtype):
    usual = misfit(NMF(4, random_state=0, **loss), X)
    for mean in 1e-20, 1e-10, 10, 100, 1e4, 1e12:
        found = misfit(GpuNMF(4, random_state=0, **loss), (mean * X).astype(dtype))
        assert found == pytest.approx(usual, rel=0.05), mean


@every_loss
@pytest.mark.parametrize("init", [None, "nndsvdar", "random"])
@pytest.mark.parametrize("power", [-20, 9])
def test_in_other_units_a_fit_is_scikit_learns_of_the_rescaled_data(X, loss, init, power):
    options = {"n_components": 4, "init": init, "max_iter": 30, "random_state": 0, **loss}
    theirs, ours = NMF(**options), GpuNMF(**options)
    W = ours.fit_transform(X * 4.0**power)
    assert_allclose(W / 2.0**power, theirs.fit_transform(X), rtol=1e-6, atol=1e-9)
    assert ours.n_iter_ == theirs.n_iter_
    degree = loss.get("beta_loss", 2) * power
    assert ours.reconstruction_err_ == pytest.approx(theirs.reconstruction_err_ * 2.0**degree)


@pytest.mark.parametrize("loss", LOSSES[:3], ids=["cd", "frobenius", "kullback-leibler"])
@pytest.mark.parametrize("mean", [1e-4, 7.9])
def test_within_the_sound_range_the_iterates_are_scikit_learns(X, loss, mean):
    options = {"n_components": 4, "max_iter": 30, "random_state": 0, **loss}
    ours, theirs = (kind(**options).fit(mean * X) for kind in (GpuNMF, NMF))
    assert_allclose(ours.components_, theirs.components_, rtol=1e-6, atol=1e-10)


def test_sparse_input_restarts_and_transform_follow_the_units(rng, X):
    X = X * (rng.random(X.shape) < 0.7)
    X = scipy.sparse.csr_array(X / X.mean())
    options, tiny = {"solver": "mu", "beta_loss": 1, "max_iter": 30}, 4.0**-20
    theirs = NMF(4, random_state=0, **options).fit(X)
    ours = GpuNMF(4, random_state=0, **options).fit(tiny * X)
    assert_allclose(ours.transform(tiny * X) / tiny**0.5, theirs.transform(X), rtol=1e-5, atol=1e-9)
    restarts = nmf_restarts(tiny * X, 4, seeds=[0], init="nndsvda", **options)
    assert_allclose(restarts.components[0] / tiny**0.5, theirs.components_, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("loss", LOSSES[:4], ids=["cd", "2", "1", "0"])
def test_a_consensus_is_as_good_in_any_units(X, loss):
    model = GpuConsensusNMF(4, n_restarts=3, density_threshold=2, max_iter=100, random_state=0)
    usual = misfit(model.set_params(**loss), X)
    for mean in 1e-12, 1e8:
        assert misfit(model, mean * X) == pytest.approx(usual, rel=0.1)


def test_a_model_that_scikit_learn_would_apply_wrongly_is_not_converted(X):
    with pytest.raises(ValueError, match="scale of this model's data"):
        GpuNMF(4, solver="mu", beta_loss=1).fit(1e-9 * X).as_sklearn()
    for options, mean in (
        ({}, 1e-12),
        ({"solver": "mu"}, 1e-9),
        ({"solver": "mu", "beta_loss": 1}, 1e6),
    ):
        model = GpuNMF(4, max_iter=30, random_state=0, **options).fit(rows := mean * X)
        assert relative_error(model.as_sklearn().transform(rows), model.transform(rows)) < 1e-9
