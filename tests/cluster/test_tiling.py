import pytest

from cukern._runtime import Limits
from cukern._runtime.device import SHARED_BYTES
from cukern.cluster._launch.tiling import VARIANTS, choose_tiling


@pytest.mark.parametrize("capability", SHARED_BYTES)
@pytest.mark.parametrize("n_centers", [1, 16, 17, 64, 128, 129, 100_000])
def test_every_depth_gets_a_tiling_that_fits_and_cannot_deadlock(capability, n_centers):
    limits = Limits(132, SHARED_BYTES[capability], has_setmaxnreg=capability == 90)
    for steps in range(1, 1000):
        tiling = choose_tiling(steps, n_centers, limits)
        assert tiling.variant in VARIANTS
        assert tiling.shared_bytes < limits.shared_bytes
        # A slot is released only after the next one has been filled.
        assert 2 <= tiling.row_slots <= 8
        assert 2 <= tiling.center_slots <= 8
        # A consumer holds its turn until it has had all the chunks of a tile.
        slots = min(tiling.row_slots, tiling.center_slots)
        assert not tiling.ping_pong or slots * tiling.chunk_steps >= steps
