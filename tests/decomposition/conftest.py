import pytest

from cukern._runtime.device import Setting
from cukern._runtime.scope import imitating
from cukern.decomposition._nmf import memory


@pytest.fixture
def no_allowance(monkeypatch):
    """Leave out the memory that is set aside for each multiprocessor, which would hide the rest."""
    monkeypatch.setattr(memory, "_BYTES_A_MULTIPROCESSOR", 0)
    with imitating(Setting(multiprocessors=2)):
        yield
