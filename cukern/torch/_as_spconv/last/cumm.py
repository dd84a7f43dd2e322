"""``import cumm`` finds this after `cukern.torch.install_as_spconv`, unless cumm is installed."""

from cukern.torch._spconv import make_cumm

make_cumm()
