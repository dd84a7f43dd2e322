"""``import spconv`` finds this after `cukern.torch.install_as_spconv`."""

from cukern.torch._spconv import make_spconv

make_spconv()
