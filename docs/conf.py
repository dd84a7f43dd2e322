"""Builds the manual and the API reference: ``make docs``."""

import importlib.util

from cukern import __version__

project, release = "cukern", __version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]
html_theme, html_title, html_show_copyright = "furo", "cukern", False
myst_heading_anchors = 3
myst_enable_extensions = ["colon_fence"]

default_role = "py:obj"
autodoc_inherit_docstrings = False
autodoc_typehints = "none"  # Arrays are Any, and the docstrings say more.
autodoc_mock_imports = [] if importlib.util.find_spec("torch") else ["torch"]
autodoc_default_options = {
    "members": True,
    # What our classes inherit is shown up to these, which have references of their own.
    "inherited-members": (
        "BaseEstimator, _MetadataRequester, _SetOutputMixin, object,"
        " Module, Identity, ReLU, SyncBatchNorm, _NormBase"
    ),
}
numpydoc_show_class_members = False


def setup(app):
    app.connect("autodoc-skip-member", _skip_routing)
    app.connect("autodoc-process-signature", _hide_private_constructor)


def _skip_routing(app, what, name, member, skip, options):
    """scikit-learn makes these methods, whose docstrings link to its own pages."""
    return True if name.startswith("set_") and name.endswith("_request") else None


def _hide_private_constructor(app, what, name, member, options, signature, returns):
    return ("", None) if what == "class" and (signature or "").startswith("(_") else None
