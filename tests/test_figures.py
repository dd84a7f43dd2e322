"""The figures in the docs are the recorded ones, and each case's work is counted right."""

import numpy as np
import pytest
from scipy.spatial import KDTree

from bench.report import chart, limits, records, tables

ROWS = [row for family in records.FAMILIES for row in records.rows(family)]


@pytest.mark.parametrize("page", tables.PAGES, ids=lambda page: page.name)
def test_the_tables_are_those_of_the_recorded_results(page):
    assert tables.current_text(page) == page.read_text(), "Run python -m bench."


def test_the_chart_is_that_of_the_recorded_results():
    drawn = chart.CHART.read_text()
    assert [label for _, _, label in chart.speedups() if label not in drawn] == []


def test_no_recorded_time_beats_the_hardware():
    shares = [found[0] for row in ROWS if (found := limits.share_of_limit(row))]
    assert 0 < min(shares) <= max(shares) < 1


def test_a_grids_voxels_and_pairs_are_those_that_scipy_counts():
    radii = np.linalg.norm(np.indices((64,) * 3) - 31.5, axis=0)
    tree = KDTree(np.argwhere((radii <= 32) & (radii >= 30.75)))
    assert limits.GRIDS["sphere64"] == (tree.n, tree.count_neighbors(tree, 1, np.inf))


@pytest.mark.parametrize("kind", limits.DECODER_WIDTHS)
def test_a_decodes_operations_are_those_that_torch_counts_but_for_upsampling(kind):
    torch, diffusers = pytest.importorskip("torch"), pytest.importorskip("diffusers")
    from torch.utils.flop_counter import FlopCounterMode

    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        vae = diffusers.AutoencoderKLFlux2(decoder_block_out_channels=limits.DECODER_WIDTHS[kind])
        vae.decoder(torch.empty(1, 32, 64, 64))
    counts = {name: sum(each.values()) for name, each in counter.get_flop_counts().items()}
    upsampling = sum(count for name, count in counts.items() if name.endswith("upsamplers.0"))
    expected = counts["Global"] - upsampling * 5 // 9
    assert limits.work_of(f"decode {kind} 512 bfloat16").narrow == expected


@pytest.mark.parametrize("work", ["encode", "decode"])
def test_a_clips_operations_are_within_those_that_torch_counts(work):
    """diffusers also multiplies zero frames, and upsampled copies."""
    torch, diffusers = pytest.importorskip("torch"), pytest.importorskip("diffusers")
    from torch.utils.flop_counter import FlopCounterMode

    with torch.device("meta"):
        vae = diffusers.AutoencoderKLWan(**limits.VIDEO_CONFIGS["Wan 2.1"]).requires_grad_(False)
        x = torch.empty((1, 3, 9, 32, 48) if work == "encode" else (1, 16, 3, 4, 6))
    with FlopCounterMode(display=False) as counter:
        getattr(vae, work)(x)
    share = limits.work_of(f"{work} Wan 2.1 9x32x48 bfloat16").narrow / counter.get_total_flops()
    assert 0.75 < share < 0.9
