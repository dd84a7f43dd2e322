"""The ops of `cukern.cluster`."""

import functools
from types import SimpleNamespace

import numpy as np
import sklearn.cluster
from contract.op import Op
from reference import distances, nearest, thinned
from search_reference import ranked, silhouettes

from cukern import GpuKMeans, GpuMiniBatchKMeans
from cukern.cluster import assign_clusters

CLUSTERS, FEATURES = 5, 19
#: Far enough apart that rounding a center changes no label.
MIDDLES = 6 * np.random.default_rng(1).normal(size=(CLUSTERS, FEATURES))


def blobs(rng, *shape):
    return MIDDLES[rng.integers(CLUSTERS, size=shape)] + rng.normal(size=(*shape, FEATURES))


def k_means(**options):
    return GpuKMeans(CLUSTERS, random_state=0, **options)


def mini_batches():
    return GpuMiniBatchKMeans(CLUSTERS, batch_size=100, max_iter=2, random_state=0)


@functools.cache
def fitted(estimator):
    return estimator().fit(blobs(np.random.default_rng(2), 200))


class OnRows(Op):
    arrays = finite = scalable = ("X",)

    def make(self, size):
        every = {
            "X": blobs(self.rng, 203 * size).astype(self.dtype),
            "sample_weight": self.uniform(203 * size),
        }
        return {name: every[name] for name in every if name == "X" or name in self.arrays}


class Method(OnRows):
    def make(self, size):
        return {"self": self.model(), **super().make(size)}

    def model(self):
        return type(self).estimator()

    def reference(self, /, **arguments):
        theirs = arguments.pop("self").as_sklearn()
        return getattr(theirs, self.name.rpartition(".")[2])(**arguments)


class Fit(Method):
    name, estimator = "cluster.GpuKMeans.fit", k_means
    arrays = finite = ("X", "sample_weight")
    returns, on_host = ("labels_", "cluster_centers_", "inertia_"), ("cluster_centers_", "inertia_")
    takes_empty = False


class SparseFit(Fit):
    name, dtypes = Fit.name, ("float64", "float32")
    arrays = finite = scalable = ()

    def make(self, size):
        arguments = super().make(size)
        return arguments | {"X": thinned(self.rng, arguments["X"], 0.9)}


class StreamedFit(Fit):
    name, large = Fit.name, 8

    def model(self):
        return k_means(max_memory=330_000, max_iter=3)

    def make(self, size):
        return super().make(3 * size)


class FitPredict(Fit):
    name, returns, on_host = "cluster.GpuKMeans.fit_predict", Op.returns, ()


class FitTransform(FitPredict):
    name = "cluster.GpuKMeans.fit_transform"


class Predict(Method):
    name, estimator, scalable, repeatable = "cluster.GpuKMeans.predict", k_means, (), ("X",)

    def model(self):
        return fitted(type(self).estimator)


class Transform(Predict):
    name = "cluster.GpuKMeans.transform"

    def reference(self, /, **arguments):
        return distances(arguments["X"], arguments["self"].cluster_centers_)


class Score(Predict):
    name, on_host, repeatable = "cluster.GpuKMeans.score", Op.returns, ()
    arrays = finite = ("X", "sample_weight")


class MiniBatchFit(Fit):
    name, estimator, large = "cluster.GpuMiniBatchKMeans.fit", mini_batches, 16


class MiniBatchFitPredict(MiniBatchFit):
    name, returns, on_host = "cluster.GpuMiniBatchKMeans.fit_predict", Op.returns, ()


class MiniBatchFitTransform(MiniBatchFitPredict):
    name = "cluster.GpuMiniBatchKMeans.fit_transform"


class FirstPartialFit(MiniBatchFit):
    name = "cluster.GpuMiniBatchKMeans.partial_fit"


class LaterPartialFit(FirstPartialFit):
    name, scalable = FirstPartialFit.name, ()

    def model(self):
        """Its next step reassigns a center, and so draws random numbers."""
        model = GpuMiniBatchKMeans(CLUSTERS, reassignment_ratio=0.9, random_state=0)
        return model.partial_fit(blobs(np.random.default_rng(2), 200))


class MiniBatchPredict(Predict):
    name, estimator = "cluster.GpuMiniBatchKMeans.predict", mini_batches


class MiniBatchTransform(Transform):
    name, estimator = "cluster.GpuMiniBatchKMeans.transform", mini_batches


class MiniBatchScore(Score):
    name, estimator = "cluster.GpuMiniBatchKMeans.score", mini_batches


class KMeansFunction(OnRows):
    name, returns, on_host = "cluster.k_means", ("centers", "labels", "inertia"), ("inertia",)
    arrays = finite = ("X", "sample_weight")
    takes_empty = False

    def make(self, size):
        return {**super().make(size), "n_clusters": CLUSTERS, "random_state": 0}

    def reference(self, /, **arguments):
        return getattr(sklearn.cluster, self.function().__name__)(**arguments)


class PlusPlus(KMeansFunction):
    name, returns, on_host = "cluster.kmeans_plusplus", ("centers", "indices"), ()


class Batched(Op):
    name, returns = "cluster.k_means_batched", ("cluster_centers", "labels", "inertia", "n_iter")
    arrays = finite = scalable = ("X", "init")
    large = 16

    def make(self, size):
        X, init = blobs(self.rng, 2 * size, 101), MIDDLES + self.rng.normal(size=MIDDLES.shape)
        return {"X": X.astype(self.dtype), "init": init.astype(self.dtype), "n_clusters": CLUSTERS}

    def reference(self, X, init, n_clusters):
        fits = [sklearn.cluster.KMeans(n_clusters, init=init).fit(rows) for rows in X]
        parts = {name: [getattr(fit, f"{name}_") for fit in fits] for name in self.returns}
        return SimpleNamespace(**parts)


class Assign(Op):
    name, returns, repeatable = "cluster.assign_clusters", ("labels", "distances"), ("X",)
    arrays = finite = scalable = ("X", "centers")

    def make(self, size):
        X, centers = self.normal(203 * size, FEATURES), self.normal(70, FEATURES)
        return {"X": X, "centers": centers, "return_distance": True}

    def reference(self, X, centers, return_distance):
        rows, shape = X.reshape(-1, FEATURES), X.shape[:-1]
        found = nearest(rows, centers), distances(rows, centers).min(axis=1)
        return tuple(each.reshape(shape) for each in found)


class AssignBatch(Assign):
    name = Assign.name

    def make(self, size):
        return super().make(1) | {"X": self.normal(2 * size, 101, FEATURES)}


class Pack(Op):
    name, arrays = "cluster.pack_centers", ("centers",)
    finite, on_host, takes_empty = arrays, Op.returns, False

    def make(self, size):
        return {"centers": self.normal(70 * size, FEATURES)}

    def read(self, result):
        return {"result": assign_clusters(MIDDLES, result)}

    def reference(self, centers):
        return nearest(MIDDLES, centers)


class Nearest(Assign):
    name, large, metric = "cluster.nearest_centers", 8, "euclidean"

    def make(self, size):
        rows = {"X": self.normal(41 * size, FEATURES), "n_nearest": 3, "metric": self.metric}
        return super().make(0) | rows

    def reference(self, X, centers, n_nearest, metric, return_distance):
        return ranked(X, centers, n_nearest, metric)


class GreatestProducts(Nearest):
    name, metric, scalable = Nearest.name, "inner_product", ("X",)


class Groups(Op):
    name, arrays, returns = "cluster.group_by_label", ("labels",), ("offsets", "order")
    dtypes, large = ("float32",), 200

    def make(self, size):
        return {"labels": self.rng.integers(CLUSTERS, size=203 * size), "n_clusters": CLUSTERS}

    def reference(self, labels, n_clusters):
        return np.searchsorted(np.sort(labels), range(n_clusters + 1)), labels.argsort(
            kind="stable"
        )


class Means(OnRows):
    name, takes_empty = "cluster.cluster_means", False
    arrays, finite = ("X", "labels", "sample_weight"), ("X", "sample_weight")

    def make(self, size):
        return super().make(size) | Groups.make(self, size)

    def reference(self, X, labels, n_clusters, sample_weight):
        return [np.average(X, 0, sample_weight * (labels == j)) for j in range(n_clusters)]


class Silhouettes(Op):
    name, takes_empty, large = "metrics.silhouette_samples", False, 16
    arrays, finite, scalable = ("X", "labels"), ("X",), ("X",)

    def make(self, size):
        labels = self.rng.integers(2, size=41 * size)
        return {
            "X": (MIDDLES[labels] + 6 * self.normal(len(labels), FEATURES)).astype(self.dtype),
            "labels": labels,
        }

    def reference(self, X, labels):
        return silhouettes(X, labels)


class SilhouetteScore(Silhouettes):
    name, on_host = "metrics.silhouette_score", Op.returns

    def reference(self, X, labels):
        return silhouettes(X, labels).mean()


class Survey(Op):
    name, takes_empty, large = "cluster.survey_clusters", False, 6
    arrays = finite = ("X",)
    returns = on_host = ("n_clusters", "inertia", "silhouette")

    def make(self, size):
        X = blobs(self.rng, 131 * size).astype(self.dtype)
        return {"X": X, "n_clusters": [CLUSTERS], "random_state": 0}

    def reference(self, X, n_clusters, random_state):
        fit = sklearn.cluster.KMeans(*n_clusters, random_state=random_state).fit(X)
        score = silhouettes(X, fit.labels_).mean()
        return SimpleNamespace(n_clusters=n_clusters, inertia=[fit.inertia_], silhouette=[score])
