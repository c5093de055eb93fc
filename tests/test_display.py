import re
import threading
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline

import dasksdr
from dasksdr import datasets
from dasksdr._estimators.progress import progress

CLASSES = [
    dasksdr.SemiparametricSDR,
    dasksdr.SparseSemiparametricSDR,
    dasksdr.MAVE,
    dasksdr.OPG,
    dasksdr.SIR,
    dasksdr.LassoSIR,
    dasksdr.SAVE,
    dasksdr.PHD,
]
NAMES = ["<b>bold</b>", "a & 'b'", "$x$", "_a"]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1_200, 4)), columns=NAMES)
    return X, (X.to_numpy() @ [1, 0.5, 0.5, -0.5] + 1) ** 2 + rng.normal(size=len(X))


def page(model):
    """Parsed strictly, so that an unescaped character fails."""
    return ElementTree.fromstring(model._repr_mimebundle_()["text/html"])


def text(element):
    return "".join(element.itertext())


def body_rows(element):
    return [[text(cell) for cell in row] for row in element.findall(".//tbody/tr")]


@pytest.mark.parametrize("estimator", CLASSES)
def test_summary_of_each_class_survives_saving(estimator, table, tmp_path):
    model = estimator().fit(*table)
    loadings, evidence = page(model).iter("table")
    assert "1,200 rows · 4 features" in text(page(model))
    assert sorted(row[0] for row in body_rows(loadings)) == sorted(NAMES)
    assert text(evidence.find(".//b")) == str(model.n_components_)
    model.save(tmp_path / "model")
    assert dasksdr.load(tmp_path / "model")._repr_html_() == model._repr_html_()


def test_loadings_have_their_errors(table):
    model = dasksdr.SemiparametricSDR(1).fit(*table)
    coef, stderr = model.summary().loc[(0, "$x$"), ["coef", "stderr"]]
    ratio, cells = model.scale_[2] / model.scale_[0], dict(body_rows(page(model)))
    assert cells["$x$"] == f"{coef * ratio:.3f} ± {stderr * ratio:.3f}"
    assert cells[NAMES[0]] == "1.000"
    assert f"converged in {model.n_iter_} round" in text(page(model))


def test_summary_flags_a_fit_that_did_not_converge(table):
    with pytest.warns(ConvergenceWarning):
        model = dasksdr.SemiparametricSDR(1, max_iter=1, tol=0).fit(*table)
    assert "not converged after 1 round" in text(page(model))


@pytest.mark.parametrize("estimator", [dasksdr.SparseSemiparametricSDR, dasksdr.SIR])
def test_summary_of_no_signal(estimator, table):
    with pytest.warns(dasksdr.NoSignalWarning):
        model = estimator().fit(table[0], np.random.default_rng(1).normal(size=1_200))
    assert "0 components" in text(page(model))
    assert len(body_rows(page(model))) == 1


def test_repeated_names_are_told_apart(table):
    model = dasksdr.SemiparametricSDR(1).fit(table[0].set_axis(list("aabc"), axis=1), table[1])
    assert sorted(dict(body_rows(page(model)))) == ["a (0)", "a (1)", "b", "c"]


def test_summary_is_bounded():
    X, y, _ = datasets.make_example1(600, n_features=300)
    model = dasksdr.SIR(8).fit(pd.DataFrame(X).add_suffix("long" * 100), y)
    assert "and 290 more features, 2 more components" in text(page(model))
    assert len(model._repr_html_()) < 20_000


def test_scikit_learn_keeps_its_own_displays(table):
    assert "sk-top-container" in dasksdr.SIR()._repr_html_()
    pipeline = make_pipeline(dasksdr.SIR(1)).fit(*table)
    assert "sk-top-container" in pipeline._repr_html_()
    with sklearn.config_context(display="text"):
        assert pipeline[0]._repr_mimebundle_() == {"text/plain": "SIR(n_components=1)"}


def last_line(capsys):
    printed = capsys.readouterr()
    assert printed.out == ""
    return printed.err.rstrip().split("\r")[-1]


@pytest.mark.parametrize("verbose", [False, "auto"])
def test_short_or_quiet_work_is_silent(verbose, capsys):
    with progress("Fit", verbose) as announce:
        announce("round 1")
    assert capsys.readouterr() == ("", "")


@pytest.mark.filterwarnings("error")
def test_a_verbose_fit_ends_with_its_time(table, capsys):
    dasksdr.OPG(1, verbose=True).fit(*table)
    assert re.fullmatch(r"OPG \[\d\d:\d\d\] done", last_line(capsys))


def test_an_interrupted_fit_says_where_and_leaves_no_thread(capsys):
    with pytest.raises(KeyboardInterrupt), progress("Fit", True) as announce:
        announce("round 2")
        raise KeyboardInterrupt
    assert last_line(capsys).endswith("stopped at: round 2")
    assert "dasksdr-progress" not in [thread.name for thread in threading.enumerate()]
