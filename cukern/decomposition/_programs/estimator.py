"""The public face of finding gene programs, as a scikit-learn estimator."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray
from sklearn.callback import with_callbacks
from sklearn.utils import Tags, check_scalar
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from ..._estimator import GpuEstimator
from ..._runtime import FLOAT64, Origin, origin_of
from ..._shards import check_matrix
from .._consensus.checks import check_spectra
from .._consensus.counts import Counts, scaled
from .._consensus.estimator import GpuConsensusNMF
from .._consensus.job import shares_of, solver_of
from .._consensus.plots import draw_consensus
from .._consensus.scores import scores_of
from .._consensus.survey import RankSurvey, Survey
from .._functions import components_for, usages_for
from .._nmf.checkpoint import Checkpoint
from .annotate import program_names, write_results
from .genes import PER_MILLION, Prepared, checked_counts, per_million, prepare
from .table import Table, is_anndata, read_table, values_of


class GpuGenePrograms(GpuEstimator):
    """The gene programs of single cells, from their raw counts, by the whole workflow of cNMF.

    It chooses the overdispersed genes and scales them, takes the consensus of many restarts of NMF,
    extends the programs to all genes, and then refits each cell's usages.

    Parameters
    ----------
    n_components : int, default=8
        The number of programs. `survey` helps to choose it.
    n_genes : int, default=2000
        How many overdispersed genes to fit.
    genes : sequence, default=None
        Genes to fit instead: their names, their column numbers, or a mask.
    layer : str, default=None
        The layer of an AnnData that has the counts. None is its X.
    dtype : {"float32", "float64"}, default="float32"
        That of the restarts, whatever the counts are stored as. All else is in float64.
    n_restarts, density_threshold, local_neighborhood_size, init, solver, beta_loss, max_iter, tol
        As in `GpuConsensusNMF`.
    alpha_W, alpha_H, l1_ratio, floor, random_state, verbose, max_memory
        As in `GpuConsensusNMF`. An integer `random_state` gives cNMF's results for that seed.

    Attributes
    ----------
    genes_ : numpy.ndarray
        The names of the genes that were fitted, or their column numbers if there are no names.
    usages_ : DataFrame or numpy.ndarray of shape (n_cells, n_components)
        Each program's share of each cell. The programs go from the most used to the least.
    gene_scores_ : DataFrame or numpy.ndarray of shape (n_components, n_features)
        How far each gene rises with each program, in standard deviations. Rank genes by this.
    spectra_tpm_ : DataFrame or numpy.ndarray of shape (n_components, n_features)
        The counts per million of a cell that uses one program alone.
    consensus_ : GpuConsensusNMF
        The fit of the chosen genes, with each restart's `spectra_`, `local_density_` and so on.
    n_features_in_ : int
        The number of all genes.

    Examples
    --------
    >>> from cukern.decomposition import GpuGenePrograms
    >>> counts = [[9, 3, 0], [18, 6, 0], [0, 0, 12], [3, 1, 4]]
    >>> GpuGenePrograms(2, n_restarts=10, random_state=0).fit(counts).usages_.round(1)
    array([[1. , 0. ],
           [1. , 0. ],
           [0. , 1. ],
           [0.5, 0.5]])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **GpuConsensusNMF._parameter_constraints,
        "n_genes": [Interval(Integral, 1, None, closed="left")],
        "genes": ["array-like", None],
        "layer": [str, None],
        "dtype": [StrOptions({"float32", "float64"})],
    }

    def __init__(
        self,
        n_components: int = 8,
        *,
        n_genes: int = 2000,
        genes: Any = None,
        layer: str | None = None,
        dtype: str = "float32",
        n_restarts: int = 100,
        density_threshold: float = 0.5,
        local_neighborhood_size: float = 0.3,
        init: str | None = "random",
        solver: str = "cd",
        beta_loss: float | str = "frobenius",
        max_iter: int = 1000,
        tol: float = 1e-4,
        alpha_W: float = 0.0,
        alpha_H: float | str = "same",
        l1_ratio: float = 0.0,
        floor: float = 0.0,
        random_state: int | RandomState | None = None,
        verbose: int = 0,
        max_memory: float | None = None,
    ) -> None:
        self.n_components = n_components
        self.n_genes = n_genes
        self.genes = genes
        self.layer = layer
        self.dtype = dtype
        self.n_restarts = n_restarts
        self.density_threshold = density_threshold
        self.local_neighborhood_size = local_neighborhood_size
        self.init = init
        self.solver = solver
        self.beta_loss = beta_loss
        self.max_iter = max_iter
        self.tol = tol
        self.alpha_W = alpha_W
        self.alpha_H = alpha_H
        self.l1_ratio = l1_ratio
        self.floor = floor
        self.random_state = random_state
        self.verbose = verbose
        self.max_memory = max_memory

    def fit(self, counts: Any, y: object = None, spectra: Any = None) -> Self:
        """Find the programs.

        Parameters
        ----------
        counts : AnnData, DataFrame, array-like, sparse matrix, CuPy array or torch tensor
            Raw counts, of shape (n_cells, n_genes). An AnnData may be backed by a file.
        y : ignored
        spectra : array or Checkpoint, optional
            As in `GpuConsensusNMF.fit`: ``survey.spectra[n_components]``, ``consensus_.spectra_``,
            or the `checkpoint` of the exception that ended an earlier call.

        Returns
        -------
        self : GpuGenePrograms
            If fitting fails, the estimator is left as it was.
        """
        if isinstance(y, Checkpoint) or getattr(y, "ndim", 0) == 3:
            raise TypeError("Pass the spectra by name, as fit(counts, spectra=...).")
        self._validate_params()
        with self._attempting_fit(values := values_of(counts, self.layer)):
            if not isinstance(spectra, Checkpoint | None):
                spectra = check_spectra(spectra, int(self.n_components), None)
            self._fit(counts, y, read_table(counts, values), spectra)
        return self

    def fit_transform(self, counts: Any, y: object = None, spectra: Any = None) -> Any:
        """Do as `fit` does, and return what `transform` would."""
        usages = self.fit(counts, y, spectra).usages_
        if self._cells is not None:
            return usages
        with (origin := origin_of(counts)).running():
            return origin.deliver(usages.copy())

    def transform(self, counts: Any) -> Any:
        """Return each program's share of new cells, as `usages_` has for those of `fit`.

        Genes are matched by name, in any order, if both have names. Only `genes_` are needed.

        Returns
        -------
        usages : DataFrame or array of shape (n_cells, n_components)
            A DataFrame if `counts` has names, and otherwise the same kind of array, but dense.
        """
        check_is_fitted(self)
        self._validate_params()
        values = values_of(counts, self.layer) if is_anndata(counts) else counts
        with (origin := origin_of(values)).running():
            table = read_table(counts, values)
            shares = self._project(table)
            return (
                origin.deliver(shares) if table.cells is None else self._frame(shares, table.cells)
            )

    def survey(
        self, counts: Any, ranks: Iterable[int], holdout: float = 0.0, *, spectra: Any = None
    ) -> RankSurvey:
        """Compare numbers of programs, on the genes that `fit` would choose. This fits nothing.

        The arguments and the result are those of `survey_ranks`. The counts are split before they
        are scaled.
        """
        self._validate_params()
        with origin_of(values := values_of(counts, self.layer)).running():
            survey = Survey(self._consensus(), ranks, holdout, spectra)
            chosen = prepare(read_table(counts, values), self.genes, self.n_genes, self.max_memory)
            arguments = chosen.counts, chosen.scales, np.dtype(self.dtype)
            if holdout:
                return survey.run_split(*arguments)
            return survey.run(check_matrix(scaled(*arguments, self.max_memory), "counts"))

    def top_genes(self, n: int = 50) -> Any:
        """Return each program's `n` genes of the highest score, from the highest.

        Returns
        -------
        genes : DataFrame or numpy.ndarray of shape (n, n_components)
            Their names, or their column numbers if there are no names.
        """
        check_is_fitted(self)
        check_scalar(n, "n", Integral, min_val=1)
        columns = np.argsort(-self._scores, axis=1, kind="stable")[:, :n].T
        return columns if self._genes is None else self._frame(self._genes[columns], None)

    def annotate(self, adata: Any, *, key_added: str = "programs") -> None:
        """Write the results into an AnnData, as scanpy's tools do.

        It may be the one that was fitted, that one after filtering and normalizing, or new cells'
        counts.

        ============================= ========================================================
        ``obsm["X_programs"]``        The usages
        ``obs["programs_1"]``, ...    Each one's column of them, to color plots by
        ``varm["programs_scores"]``   `gene_scores_`, with NaN for genes that were not in `fit`
        ``varm["programs_tpm"]``      `spectra_tpm_`, likewise
        ``uns["programs"]``           The parameters, and the top genes in the form that
                                      ``scanpy.pl.rank_genes_groups(adata, key="programs")`` plots
        ============================= ========================================================

        Parameters
        ----------
        adata : anndata.AnnData
        key_added : str, default="programs"
            What stands for "programs" in those keys.
        """
        check_is_fitted(self)
        if not is_anndata(adata):
            raise TypeError(f"adata must be an AnnData, got {type(adata).__name__}.")
        write_results(self, adata, key_added)

    def plot(self) -> Any:
        """Draw the distances among the kept spectra beside the histogram of local densities.

        Clean blocks on the diagonal show that the restarts agree. Put `density_threshold` between
        the histogram's peak and its outliers. This needs Matplotlib.

        Returns
        -------
        figure : matplotlib.figure.Figure
        """
        check_is_fitted(self)
        with Origin("numpy").running():
            return draw_consensus(self.consensus_)

    def as_sklearn(self) -> NoReturn:
        """Refuse, because scikit-learn has nothing that transforms counts alike."""
        raise ValueError(
            "scikit-learn has no equivalent of GpuGenePrograms. A pickle of it loads and transforms"
            " without a GPU."
        )

    @property
    def genes_(self) -> NDArray[Any]:
        check_is_fitted(self)
        return self._columns.copy() if self._genes is None else self._genes[self._columns]

    @property
    def usages_(self) -> Any:
        check_is_fitted(self)
        return self._usages if self._cells is None else self._frame(self._usages, self._cells)

    @property
    def gene_scores_(self) -> Any:
        check_is_fitted(self)
        return self._scores if self._genes is None else self._frame(self._scores.T, self._genes).T

    @property
    def spectra_tpm_(self) -> Any:
        check_is_fitted(self)
        return self._tpm if self._genes is None else self._frame(self._tpm.T, self._genes).T

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = tags.input_tags.sparse = True
        return tags

    def _consensus(self) -> GpuConsensusNMF:
        return GpuConsensusNMF(
            **{name: getattr(self, name) for name in GpuConsensusNMF().get_params()}
        )

    @with_callbacks
    def _fit(self, counts: Any, y: object, table: Table, spectra: Any) -> None:
        chosen = prepare(table, self.genes, self.n_genes, self.max_memory)
        X = scaled(chosen.counts, chosen.scales, np.dtype(self.dtype), self.max_memory)
        self.consensus_, begin = self._consensus(), partial(self._begin_fit, X=counts, y=y)
        with ExitStack() as stack:
            usages = self.consensus_._run(X, spectra, begin, stack).usages(Origin("numpy"))
            self._extend(table, chosen, usages.astype(np.float64))

    def _extend(self, table: Table, chosen: Prepared, usages: NDArray[Any]) -> None:
        """Take the consensus's programs to all genes, and refit the usages to those."""
        tpm = per_million(table.matrix)
        self.n_features_in_, self._cells, self._genes = tpm.n_features, table.cells, table.genes
        self._columns, self._tpm_scales = chosen.columns, chosen.tpm_scales
        self._scores = scores_of(tpm, usages, self.max_memory)
        # cNMF fits these as the usages of the transpose, and so with their penalty.
        model = solver_of(self.consensus_, len(self._scores)).set_params(alpha_H=self.alpha_W)
        self._tpm = components_for(model, tpm, shares_of(usages))
        self._usages = self._refit_usages(chosen.counts)

    def _project(self, table: Table) -> NDArray[Any]:
        if self._genes is not None and table.genes is not None:
            columns = table.find(self._genes[self._columns], "of the programs")
        elif table.matrix.n_features == self.n_features_in_:
            columns = self._columns
        else:
            raise ValueError(
                f"counts has {table.matrix.n_features:,} genes, but the fit had"
                f" {self.n_features_in_:,}. Genes are matched by name only if both have names."
            )
        if not table.matrix.n_rows:
            return np.empty((0, len(self._tpm)))
        return self._refit_usages(checked_counts(table, columns, self.max_memory))

    def _refit_usages(self, counts: Counts) -> NDArray[Any]:
        X = scaled(counts, self._tpm_scales, FLOAT64, self.max_memory, PER_MILLION / counts.totals)
        model = solver_of(self.consensus_, len(self._tpm)).set_params(max_memory=self.max_memory)
        H = self._tpm[:, self._columns] * self._tpm_scales
        return shares_of(usages_for(model, check_matrix(X, "counts"), H))

    def _frame(self, values: NDArray[Any], index: NDArray[Any] | None) -> Any:
        """Return a DataFrame with a column for each program. Pickles hold only the arrays."""
        import pandas

        return pandas.DataFrame(values, index, program_names(values.shape[1]), copy=True)
