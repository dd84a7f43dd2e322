"""A program that was written against the public names keeps working."""

import pytest
from compatibility.signatures import all_breaks, breaks, current, recorded


def test_no_recorded_name_or_parameter_has_changed_in_a_way_that_breaks_a_call():
    assert all_breaks() == {}


def test_all_that_is_public_is_recorded():
    assert current() == recorded(), "Run PYTHONPATH=tests python -m compatibility.signatures."


@pytest.mark.parametrize(
    ("new", "faults"),
    [
        ("(x, y=1, z=2, *, flag=False, more=None)", []),
        ("(x=None, y=1, flag=False, **options)", []),
        ("(x, y=1)", ["flag is gone"]),
        ("(x, y=1.0, *, flag=False)", ["y has another default"]),
        ("(x, y, *, flag=False)", ["y has another default"]),
        ("(x, *, y=1, flag=False)", ["y has moved"]),
        ("(x, /, y=1, *, flag=False)", ["x has moved"]),
        ("(x, z=2, y=1, *, flag=False)", ["y has moved"]),
        ("(x, y=1, *, flag=False, z)", ["z is new and has no default"]),
        ("", ["it cannot be called"]),
    ],
)
def test_a_break_is_told_from_an_addition(new, faults):
    assert breaks("(x, y=1, *, flag=False)", new) == faults
