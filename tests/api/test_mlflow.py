"""The MLflow export, through MLflow's own loader, evaluator and server."""

import importlib.util
import json
import os
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.metrics import accuracy_score, r2_score

import mltune
from mltune.tabular.pipeline.mlflow_model import find_dependencies
from tests.support import generate_table, prepare_spec

STARTUP_TIMEOUT = 240
ESTIMATOR_SOURCE = """
from sklearn.linear_model import Ridge
import user_settings

class UserRidge(Ridge):
    def predict(self, X):
        return super().predict(X) + user_settings.OFFSET
"""


@pytest.fixture
def mlflow(monkeypatch):
    if importlib.util.find_spec("mlflow") is None:
        pytest.skip("needs the mlflow extra")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('mlflow.db').absolute()}")
    monkeypatch.setattr(sys, "path", [*sys.path])  # loading a model prepends its code
    return importlib.import_module("mlflow")


@pytest.fixture
def library(monkeypatch):
    directory = Path("library").absolute()
    directory.mkdir()
    (directory / "user_models.py").write_text(ESTIMATOR_SOURCE)
    (directory / "user_settings.py").write_text("import json, psutil\nOFFSET = 0.25\n")
    monkeypatch.syspath_prepend(directory)
    yield directory
    for name in ("user_models", "user_settings"):
        sys.modules.pop(name, None)


@contextmanager
def serve(directory):
    """Yields a function that posts JSON to `mlflow models serve` on a free local port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(payload):
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(
            f"{url}/invocations", json.dumps(payload).encode(), headers
        )
        with opener.open(request) as response:
            return pd.DataFrame(json.load(response)["predictions"])

    def is_ready():
        with suppress(OSError), opener.open(f"{url}/ping"):
            return True
        return False

    argv = [sys.executable, "-m", "mlflow", "models", "serve", "-m", str(directory)]
    argv += ["--env-manager", "local", "--host", "127.0.0.1", "--port", str(port)]
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with subprocess.Popen(argv, env=os.environ | {"PATH": search_path}) as server:
        try:
            deadline = time.monotonic() + STARTUP_TIMEOUT
            while not is_ready():
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.2)
            yield post
        finally:
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(server.pid).children(recursive=True):
                    child.kill()
            server.kill()


def test_local_code_is_bundled_and_its_imports_are_pinned(library):
    dependencies = find_dependencies(["user_models"])
    assert dependencies.code_paths == set(library.glob("*.py"))
    assert dependencies.distributions == {"scikit-learn", "psutil"}


def test_server_predicts_with_a_bundled_estimator(mlflow, library):
    model = {"type": "estimator", "class": "user_models.UserRidge"}
    run = mltune.train(prepare_spec(model=model))
    directory = run.export("model", mlflow=True)
    assert "psutil==" in (directory / "requirements.txt").read_text()
    frame = generate_table(5, seed=1).drop(columns="y").assign(a=[1, 2, None, 4, 5], b=3)
    records = json.loads(frame.to_json(orient="records", double_precision=15))
    expected = run.predict_table(frame, interval=0.8)
    library.rename("deleted")
    with serve(directory) as post:
        output = post({"dataframe_records": records})
        pd.testing.assert_frame_equal(output, expected[["prediction"]])
        output = post({"dataframe_records": records, "params": {"interval": 0.8}})
        pd.testing.assert_frame_equal(output, expected)
        with pytest.raises(urllib.error.HTTPError, match="400") as error:
            post({"dataframe_records": [records[0] | {"a": "abc"}]})
        with error.value as response:
            assert "is not a number" in response.read().decode()


@pytest.mark.filterwarnings("ignore")  # MLflow's own
@pytest.mark.parametrize("class_count", [0, 2])
def test_evaluate_matches_scikit_learn(mlflow, class_count):
    frame = generate_table(200, class_count)
    run = mltune.train(prepare_spec(frame, model="linear"))
    model = mlflow.pyfunc.load_model(str(run.export("model", mlflow=True)))
    assert model.metadata.signature.inputs.input_names() == ["a", "b", "c", "colour"]
    model_type, score = ("classifier", accuracy_score) if class_count else ("regressor", r2_score)
    result = mlflow.models.evaluate(
        model, frame, targets="y", model_type=model_type, evaluators=model_type
    )
    expected = score(frame["y"], run.predict(frame))
    assert result.metrics[score.__name__] == pytest.approx(expected)
    if class_count:
        output = model.predict(frame, params={"threshold": 0.95, "details": True})
        pd.testing.assert_frame_equal(output, run.predict_table(frame, threshold=0.95))
        assert np.any(output["prediction"] != run.predict(frame))


def test_exports_of_either_kind_replace_each_other(mlflow):
    frame = generate_table(5, seed=1)
    for index, is_mlflow in enumerate([False, True, True, False]):
        spec = prepare_spec(model={"type": "linear", "l2": index})
        run = mltune.train(spec, out=f"run-{index}")
        directory = run.export("model", mlflow=is_mlflow)
        assert mltune.load(directory).predict(frame).equals(run.predict(frame))
        assert (directory / "MLmodel").exists() == (directory / "code").exists() == is_mlflow
        assert (directory / "model.json").exists() != is_mlflow
