import pytest

from cukern._runtime import Limits
from cukern._runtime.device import SHARED_BYTES
from cukern.cluster._launch.tiling import VARIANTS, choose_tiling


@pytest.mark.parametrize("capability", SHARED_BYTES)
@pytest.mark.parametrize("n_centers", [1, 16, 17, 64, 128, 129, 100_000])
def test_every_row_length_gets_a_tiling_that_fits_and_cannot_deadlock(capability, n_centers):
    limits = Limits(132, SHARED_BYTES[capability], has_setmaxnreg=capability == 90)
    for k_steps in range(1, 1000):
        tiling = choose_tiling(k_steps, n_centers, limits)
        assert tiling.variant in VARIANTS
        assert tiling.shared_bytes < limits.shared_bytes
        # A stage is released only after the next one has been filled.
        assert 2 <= tiling.row_stages <= 8
        assert 2 <= tiling.center_stages <= 8
        # A consumer keeps the tensor cores until it has multiplied all the K tiles.
        stages = min(tiling.row_stages, tiling.center_stages)
        assert not tiling.ping_pong or stages * tiling.tile_k_steps >= k_steps
