"""What any format stored still opens whole. A file holds X, and by name an object with its state
and what it gave for X. write_pickles.py writes that of a new format.
"""

import pickle

import public_api
import pytest
from compatibility.write_pickles import FOLDER, fitted, state_of, use
from numpy.testing import assert_allclose, assert_equal
from sklearn.base import BaseEstimator, clone

from cukern import GpuConsensusNMF, GpuKMeans, GpuNMF
from cukern._estimator import GpuEstimator

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

#: What a migration adds to the state of the formats before each, by class.
GAINED = {
    2: {GpuEstimator: {"max_memory": None}},
    4: {
        GpuKMeans: {"max_samples": None, "min_cluster_share": 0.0},
        GpuNMF: {"missing": None},
        GpuConsensusNMF: {
            "init": "random",
            "alpha_W": 0.0,
            "alpha_H": "same",
            "l1_ratio": 0.0,
            "floor": 0.0,
        },
    },
}


def load(number):
    return pickle.loads((FOLDER / f"format{number}.pkl").read_bytes())


@pytest.mark.parametrize("number", range(1, GpuEstimator._format + 1))
def test_every_format_opens_whole_and_gives_what_it_gave(number):
    stored = load(number)
    X = stored.pop("X")
    for model, state, given in stored.values():
        for since, classes in GAINED.items():
            for kind, gained in classes.items():
                state |= gained if number < since and isinstance(model, kind) else {}
        assert_equal(state_of(model), state)
        if isinstance(model, BaseEstimator):
            refitted = clone(model).fit(X)
            assert_allclose(use(model, X), given, atol=1e-12)
            assert_allclose(use(refitted, X), given, atol=1e-9)


def test_the_latest_format_has_every_estimator_and_all_that_each_stores_today():
    stored = load(GpuEstimator._format)
    for name, model in fitted(stored["X"]).items():
        assert state_of(model).keys() == stored[name][1].keys(), "Raise the format, and migrate."
    kinds = {value for value in public_api.exports().values() if isinstance(value, type)}
    estimators = {kind for kind in kinds if issubclass(kind, BaseEstimator)}
    assert estimators <= {type(each[0]) for name, each in stored.items() if name != "X"}


def test_a_survey_from_before_holdout_has_no_held_out_error():
    assert load(2)["survey"][0].heldout_error is None
