"""The tensor's own methods, and the modules that add, join and reduce whole tensors."""

import pickle

import numpy as np
import pytest
from layer_reference import PLACE, SHAPE, crowded, filled, sparse, spconv, torch


def test_features_have_one_storage_under_both_names(rng):
    x = sparse(rng, 5, 6)
    x._features = folded = x.features.view(5, 2, 3)
    assert x.features is folded
    assert x.replace_feature(flat := folded.flatten(1))._features is flat
    assert x._features is folded


def test_a_tensor_has_spconvs_attributes_even_from_an_earlier_pickle(rng):
    x = spconv.SparseConvTensor(torch.ones(1, 1), torch.ones(1, 3).int(), np.array([4.0, 5.0]), 2)
    stored = object.__new__(spconv.SparseConvTensor)
    names = "features", "indices", "spatial_shape", "batch_size", "indice_dict"
    vars(stored).update({name: getattr(x, name) for name in names})
    for each in x, pickle.loads(pickle.dumps(stored)):
        assert each.spatial_shape == [4, 5]
        assert (each.grid.numel(), each.benchmark, each.benchmark_record) == (0, False, {})
        assert {each.voxel_num, each.thrust_allocator, each.force_algo, each.int8_scale} == {None}
        assert each._features.shape == (1, 1)


def test_selected_rows_lose_their_maps(rng):
    y = spconv.SubMConv3d(2, 2, 3, indice_key="a").to(PLACE)(sparse(rng, 9, 2))
    some = y.minus().select_by_index(torch.tensor([7, 2]))
    assert torch.equal(some.features, -y.features[[7, 2]])
    assert torch.equal(some.indices, y.indices[[7, 2]])
    assert (some.indice_dict, list(y.indice_dict)) == ({}, ["a"])


@pytest.mark.parametrize("shape", [(9,), (4, 5), (2, 3, 4)])
def test_a_grid_of_any_rank_becomes_dense_and_back(rng, shape):
    x = crowded(rng, 30, 3, "float64", shape)
    torch.testing.assert_close(spconv.ToDense()(x).cpu(), filled(x.features.cpu(), x))
    again = spconv.SparseConvTensor.from_dense(x.dense(channels_first=False))
    assert torch.equal(again.dense(), x.dense())


@pytest.mark.parametrize("add", [spconv.sparse_add, spconv.sparse_add_hash_based])
def test_a_sum_covers_the_union_and_has_gradients(rng, add):
    terms = [crowded(rng, count, 3, "float64") for count in (90, 0, 40)]
    total, expected = add(*terms), sum(filled(x.features.cpu(), x) for x in terms)
    assert torch.equal(total.indices.cpu().long(), expected[:, 0].nonzero())
    torch.testing.assert_close(total.dense().cpu(), expected)
    leaves = [x.features for x in terms]
    torch.testing.assert_close(
        *(torch.autograd.grad(each.square().sum(), leaves) for each in (total.features, expected))
    )


def test_a_sum_keeps_maps_only_with_their_rows(rng):
    layer = spconv.SubMConv3d(2, 2, 3, indice_key="a").to(PLACE)
    shuffled = layer(sparse(rng, 50, 2))
    part = shuffled.select_by_index(torch.arange(0, 50, 3))
    ordered, kept = spconv.sparse_add(part, shuffled), spconv.AddTableMisaligned()([part, shuffled])
    assert not ordered.indice_dict
    assert (kept.indices, kept.indice_dict) == (shuffled.indices, shuffled.indice_dict)
    assert torch.equal(kept.dense(), ordered.dense())
    assert "a" in spconv.sparse_add(part, layer(ordered)).indice_dict


def test_tables_split_and_merge(rng):
    x = sparse(rng, 20, 3)
    branches = spconv.ConcatTable().add(spconv.Identity()).add(spconv.SparseReLU())
    total, joined = (
        spconv.SparseSequential(branches, merge())(x)
        for merge in (spconv.AddTable, spconv.JoinTable)
    )
    assert torch.equal(total.features, x.features + x.features.relu())
    assert torch.equal(joined.features, torch.cat([x.features, x.features.relu()], 1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: spconv.sparse_add(), "at least one"),
        (lambda x: spconv.sparse_add(x, x.replace_feature(x.features[:, :1])), "one shape"),
        (lambda x: spconv.AddTable()([x, x.select_by_index(torch.arange(20).flip(0))]), "same ind"),
        (
            lambda x: spconv.JoinTable()([x, x.select_by_index(torch.arange(20).flip(0))]),
            "same ind",
        ),
        (
            lambda x: spconv.SparseGlobalMaxPool()(
                spconv.SparseConvTensor(x.features, x.indices, SHAPE, 1)
            ),
            "batches from 0 to 0",
        ),
    ],
)
def test_bad_input_is_refused(rng, call, message):
    with pytest.raises(ValueError, match=message):
        call(sparse(rng, 20, 3))


@pytest.mark.parametrize(
    ("pool", "reduce"),
    [(spconv.SparseGlobalMaxPool, torch.amax), (spconv.SparseGlobalAvgPool, torch.mean)],
)
def test_global_pooling_reduces_each_scene(rng, pool, reduce):
    x = crowded(rng, 60, 4, "float64")
    x = x.replace_feature((x.features - 9).detach().requires_grad_())
    x.indices[:, 0] *= 2
    x.batch_size = 3
    first, last = (reduce(x.features[x.indices[:, 0] == batch], 0) for batch in (0, 2))
    found, expected = pool()(x), torch.stack([first, 0 * first, last])
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(each.square().sum(), x.features) for each in (found, expected))
    )


def test_dense_modules_for_sparse_tensors_take_both(rng):
    x = sparse(rng, 20, 3)
    for module in spconv.SparseBatchNorm(3).to(PLACE), spconv.SparseReLU(), spconv.SparseIdentity():
        for given in module, spconv.SparseSequential(module):
            assert torch.equal(given(x).features, module(x.features))
    assert spconv.is_spconv_module(spconv.SparseReLU())
    assert not spconv.is_spconv_module(torch.nn.ReLU())


def test_modules_are_named_by_their_paths():
    network = spconv.SparseSequential(a=spconv.ToDense(), b=spconv.RemoveGrid("mine"))
    spconv.assign_name_for_sparse_modules(network)
    assert [each.name for each in network] == ["a", "mine"]
