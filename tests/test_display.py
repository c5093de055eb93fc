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
    *_, loadings, evidence = page(model).iter("table")  # the tests, if the class has them
    assert "1,200 used, 0 dropped" in text(page(model))
    assert sorted(row[0] for row in body_rows(loadings)) == sorted(NAMES)
    (chosen,) = [row for row in evidence.iter("tr") if "bold" in row.get("style")]
    assert text(chosen[0]) == str(model.n_components_)
    assert all(name in str(model.report()) for name in NAMES)
    assert model._repr_html_() == model.report().to_html()
    model.save(tmp_path / "model")
    assert dasksdr.load(tmp_path / "model")._repr_html_() == model._repr_html_()


def test_loadings_have_their_errors(table):
    model = dasksdr.SemiparametricSDR(1).fit(*table)
    expected = model.summary(level=0.9).loc[(0, "$x$"), ["coef", "stderr", "lower", "upper"]]
    report = model.report(level=0.9)
    coef, stderr, interval, _ = next(row[1:] for row in report.sections[0].rows if row[0] == "$x$")
    shown = np.array([coef, stderr, *interval.split(" to ")], dtype=float)
    np.testing.assert_allclose(shown, expected, atol=expected["stderr"] / 20)
    assert report.facts["Anchors"] == NAMES[0]
    assert f"converged in {model.n_iter_} round" in text(page(model))


def test_summary_flags_a_fit_that_did_not_converge(table):
    with pytest.warns(ConvergenceWarning):
        model = dasksdr.SemiparametricSDR(1, max_iter=1, tol=0).fit(*table)
    assert "not converged after 1 round" in text(page(model))


@pytest.mark.parametrize("estimator", [dasksdr.SparseSemiparametricSDR, dasksdr.SIR])
def test_summary_of_no_signal(estimator, table):
    with pytest.warns(dasksdr.NoSignalWarning):
        model = estimator().fit(table[0], np.random.default_rng(1).normal(size=1_200))
    assert "0: no direction of X" in text(page(model))
    assert len(body_rows(page(model))) == 1


def test_repeated_names_are_told_apart(table):
    model = dasksdr.SemiparametricSDR(1).fit(table[0].set_axis(list("aabc"), axis=1), table[1])
    assert sorted(row[0] for row in model.report().sections[1].rows) == ["a (0)", "a (1)", "b", "c"]


def test_summary_is_bounded():
    X, y, _ = datasets.make_example1(600, n_features=300)
    model = dasksdr.SIR(8).fit(pd.DataFrame(X).add_suffix("long" * 100), y)
    assert "and 280 more features, 2 more components" in text(page(model))
    assert len(model._repr_html_()) < 20_000


def test_report_states_the_facts_of_a_fit():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(2_000, 4)), columns=["dose", "two\nlines\x1b", "age", "time"])
    X["region"] = rng.choice(["east", "west"], len(X))
    y = pd.Series(rng.poisson(np.exp(np.sin(2 * X["dose"]) + X["time"] / 4)), name="visits")
    X["time"] /= 4
    X.loc[:11, "age"] = np.nan
    model = dasksdr.SemiparametricSDR(controls=["age", "region"], offset="time", missing="drop")
    report = model.fit(X, y, groups=np.arange(len(X)) % 40).report()
    own, glm = model.held_out_
    expected = {
        "Rows": "1,988 used, 12 dropped",
        "Controls": "age, region",
        "Offset": "time",
        "Reference levels": "region[east]",
        "Outcome": "visits",
        "Family": "poisson, on the log scale, chosen from y's values",
        "Link": "curved",
        "Held-out fit": f"{own:.1%} of the deviance explained beyond the controls, "
        f"against the GLM's {glm:.1%}",
        "Standard errors": "sandwich, treating the given groups (40 units) as independent",
        "Anchors": "dose",
    }
    assert {label: report.facts[label] for label in expected} == expected
    assert [row[0] for row in report.sections[1].rows] == ["age", "region[west]"]
    assert r"two\nlines\x1b" in str(report)
    assert "The clearest 2 of 4" in str(model.report(max_rows=2))


def test_report_says_why_a_fit_has_no_errors():
    X = np.random.default_rng(0).normal(size=(60, 120))
    model = dasksdr.SemiparametricSDR(1).fit(X, X[:, 0] + X[:, 1])
    facts = model.report().facts
    assert facts["Shrinkage"] == model.shrinkage_
    assert facts["Standard errors"].startswith("none. The loadings were shrunk")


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
