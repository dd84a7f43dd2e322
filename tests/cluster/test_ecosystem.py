"""GpuKMeans among scikit-learn's tools: pipelines, searches, callbacks, pickles and conversion."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from callbacks import IS_ROUTED, monitor
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs
from sklearn import clone, config_context
from sklearn.callback import FitCallback, ProgressBar
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cukern import GpuConsensusNMF, GpuKMeans, GpuMiniBatchKMeans, GpuNMF, as_sklearn


@pytest.fixture
def frame(rng):
    return pd.DataFrame(blobs(rng, 200, 4, 5), columns=list("abcd"))


@pytest.fixture
def no_device(monkeypatch):
    """Call this to make any use of a device fail."""
    return lambda: monkeypatch.setenv("CUKERN_DEVICE", "none")


def served(estimator):
    """Convert, and check that nothing of ours is left."""
    stored = pickle.dumps(as_sklearn(estimator))
    assert b"cukern" not in stored
    return pickle.loads(stored)


def test_a_parallel_search_scores_as_scikit_learns_does_and_converts(frame):
    def search(kind):
        pipeline = make_pipeline(StandardScaler(), kind(random_state=0))
        grid = {f"{kind.__name__.lower()}__n_clusters": [2, 5]}
        return GridSearchCV(pipeline, grid, cv=2, n_jobs=2).fit(frame)

    ours, theirs = search(GpuKMeans), search(KMeans)
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert_array_equal(served(ours).predict(frame), theirs.predict(frame))
    assert isinstance(ours.best_estimator_[-1], GpuKMeans)


def test_estimators_in_a_parameter_grid_are_converted(frame):
    grid = {"gpukmeans": [GpuKMeans(2, random_state=0), GpuKMeans(4, random_state=0)]}
    search = GridSearchCV(make_pipeline(GpuKMeans()), grid, cv=2).fit(frame)
    assert_array_equal(served(search).predict(frame), search.predict(frame))


def test_named_outputs_still_reach_the_next_step_after_conversion(frame):
    columns = make_column_transformer(
        (GpuKMeans(3, random_state=0), ["a", "b"]), remainder="passthrough"
    )
    pipeline = make_pipeline(columns, LogisticRegression()).set_output(transform="pandas")
    pipeline.fit(frame, frame["a"] > frame["c"])
    assert pipeline[:-1].transform(frame).columns[0] == "gpukmeans__gpukmeans0"
    assert_allclose(served(pipeline).predict_proba(frame), pipeline.predict_proba(frame))


def test_weights_are_routed_through_a_pipeline(frame, rng):
    weights = rng.random(200)
    with config_context(enable_metadata_routing=True):
        model = GpuKMeans(3, random_state=0).set_fit_request(sample_weight=True)
        pipeline = make_pipeline(model).fit(frame, sample_weight=weights)
        refitted = served(pipeline).fit(frame, sample_weight=weights)
    assert model.inertia_ == pytest.approx(refitted[-1].inertia_)


def test_conversion_both_ways_needs_no_device(frame, no_device):
    ours, theirs = GpuKMeans(5, random_state=0).fit(frame), KMeans(5, random_state=1).fit(frame)
    assert_array_equal(GpuKMeans.from_sklearn(theirs).predict(frame), theirs.labels_)
    distances = ours.transform(frame)
    no_device()
    converted = ours.as_sklearn()
    assert_array_equal(converted.predict(frame), ours.labels_)
    assert_allclose(converted.transform(frame), distances)
    assert converted.score(frame) == pytest.approx(-ours.inertia_)
    back = GpuKMeans.from_sklearn(converted)
    assert back.get_params() == ours.get_params()
    assert vars(back).keys() == vars(ours).keys()


def test_cosine_converts_to_a_normalizer_and_a_kmeans(frame):
    model = GpuKMeans(5, metric="cosine", init="k-means||", random_state=0).fit(frame)
    converted = served(model)
    assert [type(step).__name__ for step in converted] == ["Normalizer", "KMeans"]
    assert_array_equal(converted.predict(frame), model.labels_)
    assert converted.score(frame) == pytest.approx(-converted[-1].inertia_)


def test_a_conversion_that_would_change_predictions_raises(frame):
    with pytest.raises(ValueError, match="no equivalent of the transform"):
        as_sklearn(make_pipeline(GpuKMeans(metric="cosine"), LogisticRegression()))
    with pytest.raises(ValueError, match="cannot tell these centers apart"):
        GpuKMeans(5, random_state=0).fit(frame + 1e10).as_sklearn()
    with pytest.raises(TypeError, match="must be scikit-learn's KMeans, got MiniBatchKMeans"):
        GpuKMeans.from_sklearn(MiniBatchKMeans())


@pytest.mark.parametrize("kind", [GpuKMeans, GpuMiniBatchKMeans])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("spread", [30, 3, 0.3, 0.03, 0.003])
def test_a_converted_model_predicts_as_ours_far_from_the_origin(rng, kind, metric, spread):
    places = pd.DataFrame(
        rng.normal((40.75, -73.98), spread, (2000, 2)), None, ["lat", "lon"], "f4"
    )
    model = kind(4, metric=metric, max_iter=5, random_state=0).fit(places)
    assert_array_equal(served(model).predict(places), model.labels_)
    piped = as_sklearn(make_pipeline(model))
    assert_array_equal(piped.predict(places), model.labels_)
    assert len(piped.get_feature_names_out()) == 4


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_a_converted_model_predicts_as_ours_where_float32_squares_leave_the_range(rng, scale):
    X = np.float32(scale * rng.normal(size=(200, 3)))
    model = GpuKMeans(4, random_state=0).fit(X)
    for rows in X, scipy.sparse.csr_array(X):
        assert_array_equal(model.as_sklearn().predict(rows), model.labels_)


def test_only_the_names_that_our_steps_made_are_changed(rng):
    frame = pd.DataFrame(rng.random((40, 4)), columns=["gpunmf0", "gpukmeans1", "a", "b"])
    target = np.where(frame["a"] > 0.5, "gpukmeans0", "other").astype(object)
    first = ColumnTransformer(
        [("ours", GpuKMeans(1), ["gpukmeans1", "a"])],
        remainder="passthrough",
        verbose_feature_names_out=False,
    )
    second = ColumnTransformer([("kept", "passthrough", ["gpukmeans0", "gpunmf0"])])
    pipeline = make_pipeline(first, second, LogisticRegression()).set_output(transform="pandas")
    converted = as_sklearn(pipeline.fit(frame, target))
    assert list(converted.feature_names_in_) == list(frame)
    assert list(converted[-1].feature_names_in_) == ["kept__kmeans0", "kept__gpunmf0"]
    assert_array_equal(converted.predict(frame), pipeline.predict(frame))
    assert list(as_sklearn(GpuKMeans(2).fit(frame)).feature_names_in_) == list(frame)
    first.fit(frame.assign(kmeans0=1.0))
    with pytest.raises(ValueError, match="two columns the same name"):
        as_sklearn(make_pipeline(first, LogisticRegression()))


@pytest.mark.parametrize(
    "model",
    [
        GpuKMeans(2),
        GpuMiniBatchKMeans(2, max_iter=1),
        GpuNMF(2, tol=0.1),
        GpuConsensusNMF(1, n_restarts=2, tol=0.1),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("method", ["fit", "fit_transform"])
def test_a_scoring_callback_is_given_the_targets(rng, model, method):
    X, y, seen = rng.random((30, 4)), np.arange(30), []
    scoring = monitor(lambda estimator, X, y: seen.append(y) or {"score": 0.0})
    getattr(model.set_callbacks(scoring), method)(X, y)
    assert seen
    assert all(np.array_equal(each, y) for each in seen)


@pytest.mark.parametrize("kind", [GpuKMeans, GpuMiniBatchKMeans])
@pytest.mark.parametrize("method", ["fit", "fit_predict", "fit_transform"])
@pytest.mark.parametrize("wanted", [None, True, False], ids=["no routing", "asked", "declined"])
def test_a_callback_is_given_the_weights_that_are_routed_to_it(rng, kind, method, wanted):
    if wanted is False and not IS_ROUTED:
        pytest.skip("this scikit-learn routes nothing to callbacks")
    X, weights, seen = rng.random((30, 4)), rng.random(30), []

    def score(y, labels, sample_weight=None):
        seen.append(sample_weight)
        return 0.0

    with config_context(enable_metadata_routing=wanted is not None):
        scorer = make_scorer(score)
        if wanted is not None:
            scorer.set_score_request(sample_weight=wanted)
        model = kind(2, max_iter=2).set_callbacks(monitor(scorer), ProgressBar())
        getattr(model, method)(X, np.arange(30), sample_weight=weights)
    assert seen
    assert all(np.array_equal(each, None if wanted is False else weights) for each in seen)


@pytest.mark.parametrize("kind", [GpuKMeans, GpuMiniBatchKMeans])
def test_routed_weights_that_no_callback_asks_for_reach_the_fit(rng, kind):
    X, weights, model = rng.random((30, 4)), rng.random(30), kind(2, random_state=0)
    expected = model.fit(X, sample_weight=weights).cluster_centers_
    with config_context(enable_metadata_routing=True):
        watched = clone(model).set_callbacks(ProgressBar()).fit(X, sample_weight=weights)
        pipeline = make_pipeline(clone(model).set_fit_request(sample_weight=True))
        pipeline.set_callbacks(ProgressBar()).fit(X, sample_weight=weights)
    for fitted in watched, pipeline[0]:
        assert_allclose(fitted.cluster_centers_, expected)


def test_a_pickle_names_only_public_code_and_loads_with_no_device(frame, no_device):
    model = GpuKMeans(5, random_state=0).fit(frame)
    stored = pickle.dumps(model)
    assert b"cukern.cluster._" not in stored
    assert b"cukern._" not in stored
    no_device()
    loaded = pickle.loads(stored)
    assert vars(loaded).keys() == vars(model).keys()
    assert_array_equal(loaded.as_sklearn().predict(frame), model.labels_)


def test_a_pickle_from_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(GpuKMeans, "_format", 99)
        stored = pickle.dumps(GpuKMeans())
    with pytest.raises(ValueError, match=r"format 99.*Upgrade cukern"):
        pickle.loads(stored)


class Watcher(FitCallback):
    def __init__(self, last_iteration):
        self.last_iteration, self.events, self.scores = last_iteration, [], []

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(context.task_name)

    def on_fit_task_end(self, estimator, context, *, X=None, fitted_estimator=None):
        self.scores.append(fitted_estimator.score(X))
        return context.task_name == "iteration" and context.task_id == self.last_iteration


def test_a_callback_sees_each_iteration_and_can_stop_the_run(rng):
    rows, watcher = rng.normal(size=(300, 3)), Watcher(last_iteration=2)
    model = GpuKMeans(6, init=rows[:6]).set_callbacks(watcher).fit(rows)
    assert watcher.events == ["setup", "fit", "run", *["iteration"] * 3, "teardown"]
    expected = [
        -KMeans(6, init=rows[:6], max_iter=count).fit(rows).inertia_ for count in (1, 2, 3, 3, 3)
    ]
    assert_allclose(watcher.scores, expected)
    assert model.n_iter_ == 3
    assert_array_equal(model.labels_, model.predict(rows))


def test_a_progress_bar_completes(frame, capsys):
    GpuKMeans(3, n_init=2, random_state=0).set_callbacks(ProgressBar()).fit(frame)
    shown = capsys.readouterr().out
    assert "GpuKMeans - fit" in shown
    assert "100%" in shown


def test_verbose_output_is_scikit_learns(frame, capsys):
    def printed(kind):
        kind(5, random_state=0, verbose=1, tol=0.05).fit(frame)
        words = capsys.readouterr().out.replace(".\n", " ").split()
        return [pytest.approx(float(word)) if "." in word else word for word in words]

    ours = [getattr(word, "expected", word) for word in printed(GpuKMeans)]
    assert ours == printed(KMeans)
