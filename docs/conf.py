project = "dasksdr"
version = release = "0.2.0"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = "dasksdr"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_default_options = {"members": True, "inherited-members": "BaseEstimator,TransformerMixin"}
napoleon_use_ivar = True


def _is_from_scikit_learn(app, what, name, obj, skip, options):
    """Its docstrings link into its own manual."""
    return True if (getattr(obj, "__module__", None) or "").startswith("sklearn") else None


def setup(app):
    app.connect("autodoc-skip-member", _is_from_scikit_learn)
