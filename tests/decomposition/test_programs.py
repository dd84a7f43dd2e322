"""GpuGenePrograms, against the cnmf package, and on counts as users hold them."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from dense_reference import assert_same_bits, relative_error
from memory import watching_memory
from programs_reference import gene_programs, named, overdispersed, planted_counts
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from cukern import GpuGenePrograms
from cukern.decomposition import overdispersed_features

anndata = pytest.importorskip("anndata")

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RESULTS = "usages_", "gene_scores_", "spectra_tpm_"
COUNTS = planted_counts(np.random.default_rng(0))
COUNTS[:, 7] = 0
TABLE = named(COUNTS)


def programs(rank=3, **options):
    return GpuGenePrograms(
        rank, **{"n_genes": 30, "n_restarts": 4, "tol": 1e-2, "random_state": 3} | options
    )


def annotated(table=TABLE, kind=scipy.sparse.csr_matrix, dtype="float32"):
    frames = (pd.DataFrame(index=names) for names in table.axes)
    return anndata.AnnData(kind(table.to_numpy(dtype)), *frames)


@pytest.fixture(scope="module")
def model():
    return programs().fit(TABLE)


@pytest.fixture(autouse=True)
def _writable_strings():
    with anndata.settings.override(allow_write_nullable_strings=True):  # As pandas 3's are.
        yield


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({}, {}),
        ({"alpha_usage": 1e-5, "alpha_spectra": 1e-3}, {"alpha_W": 1e-5, "alpha_H": 1e-3}),
        # scikit-learn's updates for this loss are wrong on CSC, which a sparse cnmf run gives them.
        ({"beta_loss": "kullback-leibler", "densify": True}, {"beta_loss": 1, "solver": "mu"}),
    ],
    ids=["defaults", "penalties", "Kullback-Leibler"],
)
def test_the_same_seed_gives_the_results_of_the_cnmf_package(tmp_path, theirs, ours):
    run = pytest.importorskip("cnmf").cNMF(str(tmp_path), "run")
    annotated(dtype="float64").write_h5ad(path := tmp_path / "counts.h5ad")
    run.prepare(str(path), [3], 4, seed=3, num_highvar_genes=30, **theirs)
    run.factorize(), run.combine(), run.consensus(3, show_clustering=False, build_ref=False)
    usages, scores, tpm, top = run.load_results(3, 0.5, 5)

    model = programs(tol=1e-4, **ours).fit(anndata.read_h5ad(path))
    assert (
        list(model.genes_) == (tmp_path / "run" / "run.overdispersed_genes.txt").read_text().split()
    )
    for found, expected in zip(RESULTS, (usages, scores.T, tpm.T), strict=True):
        assert relative_error(getattr(model, found), expected) < 2e-4
    assert (model.top_genes(5).to_numpy() == top.to_numpy()).all()


def test_each_step_is_that_of_the_workflow():
    model = programs(dtype="float64", density_threshold=2).fit(COUNTS)
    expected = gene_programs(COUNTS, 3, 30, 4, 3, tol=1e-2)
    np.testing.assert_array_equal(model.genes_, expected.genes_)
    for name in RESULTS:
        assert relative_error(getattr(model, name), getattr(expected, name)) < 1e-9
    new = planted_counts(np.random.default_rng(1), 9)
    assert relative_error(model.transform(new), expected.transform(new)) < 1e-9


@pytest.mark.parametrize("seed", range(6))
def test_the_overdispersed_genes_are_those_of_the_rule(seed):
    rng = np.random.default_rng(seed)
    counts = planted_counts(rng, rng.integers(20, 90), 150, depth=0.1 * (1 + seed)) * (
        rng.random(150) < 0.9
    )
    for n in 17, 1000:
        given = scipy.sparse.csc_array(counts) if seed % 2 else counts
        np.testing.assert_array_equal(overdispersed_features(given, n), overdispersed(counts, n))


def backed(folder, kind):
    annotated(kind=kind).write_h5ad(folder / "counts.h5ad")
    return anndata.read_h5ad(folder / "counts.h5ad", backed="r")


def unsorted(folder):
    order = np.random.default_rng(0).permutation(COUNTS.shape[1])
    return scipy.sparse.csr_array(COUNTS[:, order])[:, np.argsort(order)]


SOURCES = {
    "uint16": lambda _: COUNTS.astype(np.uint16),
    "float16": lambda _: COUNTS.astype(np.float16),
    "unsorted CSR": unsorted,
    "CSC AnnData": lambda _: annotated(kind=scipy.sparse.csc_array, dtype="int32"),
    "view": lambda _: annotated(named(np.vstack([COUNTS, COUNTS])))[: len(COUNTS)],
    "backed CSR": lambda folder: backed(folder, scipy.sparse.csr_matrix),
    "backed CSC": lambda folder: backed(folder, scipy.sparse.csc_matrix),
    "backed dense": lambda folder: backed(folder, np.asarray),
    "sparse DataFrame": lambda _: TABLE.astype(pd.SparseDtype(int, 0)),
    "nullable DataFrame": lambda _: TABLE.astype("Int64"),
    "CSV": lambda _: pd.read_csv(io.StringIO(TABLE.to_csv()), index_col=0),
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_way_to_hold_the_counts_gives_the_same_results(model, tmp_path, source):
    other = programs().fit(SOURCES[source](tmp_path))
    assert_same_bits(other.consensus_.spectra_, model.consensus_.spectra_)
    for name in RESULTS:
        found, expected = getattr(other, name), getattr(model, name)
        assert relative_error(found, expected) < 1e-12
        assert isinstance(found, np.ndarray) or all(map(pd.Index.equals, found.axes, expected.axes))


def test_names_go_through_to_the_results(model):
    assert set(model.genes_) <= set(TABLE.columns)
    assert model.usages_.index.equals(TABLE.index)
    assert model.gene_scores_.columns.equals(TABLE.columns)
    assert list(model.spectra_tpm_.index) == ["program1", "program2", "program3"]
    np.testing.assert_allclose(model.usages_.sum(axis=1), 1)
    owners = model.top_genes(6).map(lambda name: int(name.removeprefix("gene")) % 6)
    assert sorted(owners.drop_duplicates().to_numpy().ravel()) == [0, 1, 2]


def test_a_layer_and_chosen_genes_are_used(model):
    adata = annotated()
    adata.layers["counts"], adata.X = adata.X, adata.X.log1p()
    mask = pd.Series(TABLE.columns.isin(model.genes_))
    for genes in list(model.genes_), mask, np.flatnonzero(mask):
        other = programs(genes=genes, n_genes=1, layer="counts")
        assert relative_error(other.fit_transform(adata), model.usages_) < 1e-12
    assert relative_error(other.transform(TABLE), model.usages_) < 1e-12


def test_new_cells_are_matched_by_gene_in_any_order(model, rng):
    assert_same_bits(model.transform(TABLE).to_numpy(), model.usages_.to_numpy())
    new = named(planted_counts(rng, 9))
    expected = model.transform(new.to_numpy())
    assert_same_bits(model.transform(annotated(new.iloc[:, ::-1])).to_numpy(), expected)
    fewer = model.transform(new[rng.permutation(model.genes_)].assign(other=5))
    assert relative_error(fewer, expected) < 0.02  # Within `tol`, since the totals differ.
    assert model.transform(new[:0]).shape == (0, 3)


def test_a_pickle_holds_no_table_and_a_clone_is_unfitted(model):
    stored = pickle.dumps(model)
    assert b"pandas" not in stored
    pd.testing.assert_frame_equal(pickle.loads(stored).transform(TABLE), model.usages_)
    with pytest.raises(NotFittedError):
        clone(model).top_genes()
    with pytest.raises(ValueError, match="no equivalent"):
        model.as_sklearn()


def test_a_survey_finds_the_planted_rank_and_its_spectra_serve_a_fit(model):
    survey = programs().survey(TABLE, [2, 3, 4, 6], holdout=0.25)
    assert survey.ranks[survey.heldout_error.argmin()] == 3
    assert (np.diff(survey.error) < 0).all()
    plain = programs().survey(TABLE, [3])
    assert plain.heldout_error is None
    pd.testing.assert_frame_equal(
        programs(n_restarts=1).fit(TABLE, spectra=plain.spectra[3]).usages_, model.usages_
    )


def test_all_genes_are_streamed_within_max_memory(no_allowance, rng):
    counts = planted_counts(rng, 1000, 600)
    expected = programs(max_iter=5).fit(counts)
    with watching_memory() as memory:
        model = programs(max_iter=5, max_memory=3.3e6).fit(counts)
    assert memory.peak <= 3.3e6 < counts.nbytes
    for name in RESULTS:
        assert relative_error(getattr(model, name), getattr(expected, name)) < 1e-6


def test_annotations_are_saved_and_follow_filtered_and_logged_data(model, tmp_path):
    adata = annotated()[::-2, 60:4:-1].copy()
    adata.X = adata.X.log1p()
    programs(4).fit(TABLE).annotate(adata)
    model.annotate(adata)
    adata.write_h5ad(tmp_path / "saved.h5ad")
    saved = anndata.read_h5ad(tmp_path / "saved.h5ad")
    assert_same_bits(saved.obsm["X_programs"], model.usages_.loc[saved.obs_names].to_numpy())
    assert_same_bits(saved.obs.to_numpy(), saved.obsm["X_programs"])
    assert_same_bits(
        saved.varm["programs_scores"], model.gene_scores_[saved.var_names].T.to_numpy()
    )
    assert list(saved.uns["programs"]["genes"]) == list(model.genes_)


def test_other_cells_with_the_same_names_are_projected(model, rng):
    new = named(planted_counts(rng, 9)).assign(unseen=1)
    model.annotate(adata := annotated(new), key_added="new")
    assert_same_bits(adata.obsm["X_new"], model.transform(new).to_numpy())
    assert np.isnan(adata.varm["new_tpm"]).any(axis=1).tolist() == [False] * 72 + [True]


@pytest.mark.filterwarnings("ignore")
def test_scanpy_plots_the_annotations(model):
    scanpy, pyplot = pytest.importorskip("scanpy"), pytest.importorskip("matplotlib.pyplot")
    model.annotate(adata := annotated())
    axes = scanpy.pl.rank_genes_groups(adata, key="programs", n_genes=3, show=False)
    assert [text.get_text() for text in axes[1].texts] == list(model.top_genes(3)["program2"])
    assert scanpy.pl.embedding(adata, "programs", color="programs_1", show=False).collections
    pyplot.close("all")


def test_the_plot_has_a_block_for_each_program_beside_the_densities(model):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    left, right, _ = model.plot().axes
    distances, blocks = left.images[0].get_array(), np.kron(np.eye(3), np.ones((4, 4))) > 0
    assert distances[blocks].max() < 0.3 < distances[~blocks].min()
    assert sum(bar.get_height() for bar in right.patches) == 12
    pyplot.close("all")


def changed(rows, columns, value):
    table = TABLE.astype(float)
    table.iloc[rows, columns] = value
    return table


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        (TABLE - TABLE.mean(), {}, "Negative values .* scaled or regressed .* raw counts"),
        (np.log1p(TABLE), {}, "has been logged or normalized already"),
        (np.log2(1 + 1e6 * COUNTS / COUNTS.sum(axis=1, keepdims=True)), {}, "has been logged"),
        (changed(1, 2, np.nan), {}, "counts contains NaN"),
        (changed([3, 9], slice(None), 0), {}, "no counts: 'cell3', 'cell9'. Filter"),
        (changed(3, [1, 2], 0), {"genes": [1, 2]}, "no counts in the 2 genes .*'cell3'"),
        (TABLE.rename(columns={"gene5": "gene2"}), {}, "repeated gene names: 'gene2'.*make_unique"),
        (TABLE.reset_index(), {}, "not numbers: 'index'.*index_col=0"),
        (TABLE, {"genes": ["gene1", "CD4"]}, "lacks 1 of the 2 genes in `genes`: 'CD4'"),
        (TABLE, {"genes": ["gene1", "gene1"]}, "'gene1' more than once"),
        (TABLE, {"genes": [True, False]}, "a mask of 72"),
        (COUNTS, {"genes": ["gene1"]}, "counts has no names"),
        (COUNTS, {"genes": [-1]}, "columns 0 to 71"),
        (COUNTS[:1], {}, "1 cell, but needs at least 2"),
        (COUNTS[:0], {}, "no cells"),
        (annotated(), {"layer": "raw"}, "no layer 'raw'"),
        (TABLE, {"layer": "counts"}, "Only an AnnData has layers"),
    ],
)
def test_bad_counts_get_a_message_that_names_the_cause(counts, options, message):
    with pytest.raises(ValueError, match=message):
        programs(**options).fit(counts)


def test_estimated_counts_may_have_fractions_but_cannot_be_split():
    assert programs().fit(1.5 * TABLE).usages_.shape == (60, 3)
    with pytest.raises(ValueError, match="needs whole numbers"):
        programs().survey(1.5 * TABLE, [3], holdout=0.2)


def test_new_cells_get_those_messages_too(model):
    for counts, message in (
        (TABLE.drop(columns=model.genes_[:6]), "lacks 6 of the 30 genes .* and 2 more"),
        (COUNTS[:, 1:], "has 71 genes, but the fit had 72"),
        (np.log1p(TABLE), "has been logged"),
    ):
        with pytest.raises(ValueError, match=message):
            model.transform(counts)
