import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import sklearn
from lightgbm import LGBMClassifier
from sklearn import calibration, ensemble, gaussian_process, neighbors, neural_network
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from skops.io import dumps

import mltune
from mltune.core.exceptions import SpecKeyError
from mltune.tabular.models.trusted import dump_estimator, load_estimator
from tests.estimators import Log, Mean
from tests.support import generate_table, invoke, prepare_spec, write_spec


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tests.estimators.NoEstimator", "is not an estimator: name a class"),
        ("os.system", "not an estimator"),
        ("sklearn.svm.SVRR", "Did you mean `SVR`"),
        ("absent_package.Model", "cannot import"),
    ],
)
def test_non_estimator_class_is_never_called(name, message):
    spec = prepare_spec(model={"type": "estimator", "class": name})
    assert message in invoke("train", write_spec(spec), code=2).stderr
    assert not Path("called").exists() and not Path("runs").exists()


def test_unserializable_estimator_creates_no_run():
    model = {
        "type": "estimator",
        "class": "tests.estimators.Moody",
        "params": {"mood": "unsavable"},
    }
    message = invoke("tune", write_spec(prepare_spec(model=model)), "--out", "run", code=2).stderr
    assert "cannot be saved" in message and not Path("run").exists()


def test_model_file_has_no_pickle_and_cannot_import_from_run_directory(monkeypatch):
    model = {"type": "estimator", "class": "sklearn.ensemble.GradientBoostingRegressor"}
    run = mltune.train(prepare_spec(model=model), out="run")
    assert zipfile.ZipFile("run/model/member-0.npz").namelist() == ["structure.npy", "arrays.npy"]
    assert run.evaluate()["metrics"]["r2"] > 0.7

    Path("run/__init__.py").write_text("open('ran', 'w')")
    Path("run/planted.py").write_text("open('ran', 'w')")
    description = json.loads(Path("run/model/model.json").read_text())
    description["members"][0]["config"]["model"]["class"] = "run.planted.Model"
    Path("run/model/model.json").write_text(json.dumps(description))
    monkeypatch.syspath_prepend(".")
    with pytest.raises(mltune.InputError, match="not an estimator in an installed module"):
        mltune.load("run").predict(generate_table())
    assert not Path("ran").exists()


X = np.random.default_rng(0).normal(size=(40, 2))
Y = np.arange(40) % 2


def edit_archive(archive, edit):
    """Returns the skops archive with `edit` applied to the estimator's attributes."""
    source = zipfile.ZipFile(io.BytesIO(archive))
    file = io.BytesIO()
    schema = json.loads(source.read("schema.json"))
    edit(schema["content"]["content"])
    with zipfile.ZipFile(file, "w") as target:
        for name in source.namelist():
            target.writestr(
                name, json.dumps(schema) if name == "schema.json" else source.read(name)
            )
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "loader", "content"),
    [
        ("numpy.memmap", "ConstructorFromReduceNode", ("user_file", "uint8", "w+", 0, 4)),
        (
            "tests.estimators.memmap",
            "ConstructorFromReduceNode",
            ("user_file", "uint8", "w+", 0, 4),
        ),
        ("scipy.io._fortran.FortranFile", "ConstructorFromReduceNode", ("user_file", "w")),
        ("tests.estimators.Log", "ConstructorFromReduceNode", ("user_file",)),
        ("tests.estimators.Reopening", "ObjectNode", {"path": "user_file"}),
        ("tests.estimators.Temporary", "ObjectNode", {"path": "user_file"}),
    ],
)
def test_model_file_cannot_construct_object_with_file_access(name, loader, content):
    def inject_node(attributes):
        module, _, class_name = name.rpartition(".")
        node = {"__module__": module, "__class__": class_name, "__loader__": loader}
        attributes["held"] = node | {"content": attributes["held"]}

    Path("user_file").write_text("data")
    with pytest.raises(SpecKeyError, match=f"holds {name}"):
        load_estimator(edit_archive(dumps(Mean(content)), inject_node), "tests.estimators.Mean")
    assert Path("user_file").read_text() == "data"


def test_model_file_cannot_select_meta_estimator_method():
    stack = ensemble.StackingClassifier([("a", LogisticRegression())], cv=2).fit(X, Y)
    dump_estimator(Mean([stack]))
    stack.estimators_ = [np.zeros(4)]
    stack.stack_method_ = ["tofile"]
    with pytest.raises(SpecKeyError, match="holds tofile"):
        load_estimator(dumps(Mean([stack])), "tests.estimators.Mean")


@pytest.mark.parametrize(
    "estimator",
    [
        ensemble.HistGradientBoostingClassifier(max_iter=2, min_samples_leaf=2),
        ensemble.RandomForestClassifier(2),
        neighbors.KNeighborsClassifier(),
        gaussian_process.GaussianProcessClassifier(optimizer=None),
        calibration.CalibratedClassifierCV(cv=2),
        neural_network.MLPClassifier(2, tol=1, n_iter_no_change=1),
        GridSearchCV(LogisticRegression(), {"alpha": [1]}, cv=2),
        LGBMClassifier(n_estimators=2, min_child_samples=2, n_jobs=1, verbose=-1),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_common_estimators_round_trip(estimator):
    name = f"{type(estimator).__module__}.{type(estimator).__name__}"
    loaded = load_estimator(dump_estimator(estimator.fit(X, Y)), name)
    np.testing.assert_array_equal(loaded.predict_proba(X), estimator.predict_proba(X))


def test_custom_estimator_may_hold_plain_objects_of_its_package():
    archive = dump_estimator(Mean(Log("log")))
    Path("log").write_text("data")
    assert load_estimator(archive, "tests.estimators.Mean").held.path == "log"
    assert Path("log").read_text() == "data"


def test_other_scikit_learn_version_loads_or_error_names_both_versions():
    def set_old_version(attributes):
        attributes["_sklearn_version"]["content"] = '"1.0.2"'

    estimator = LogisticRegression().fit(X, Y)
    name = "sklearn.linear_model.LogisticRegression"
    old = edit_archive(dumps(estimator), set_old_version)
    np.testing.assert_array_equal(load_estimator(old, name, X).predict(X), estimator.predict(X))
    moved = {"__module__": "sklearn._gone", "__class__": "Loss", "__loader__": "ObjectNode"}
    for change in (
        lambda attributes: attributes.pop("coef_"),
        lambda attributes: attributes.update(tol=moved),
    ):
        with pytest.raises(
            mltune.InputError, match=f"1.0.2, and fails under {sklearn.__version__}"
        ):
            load_estimator(edit_archive(old, change), name, X)
