"""Arguments that must be neither dropped nor misread."""

import subprocess
import sys
from pathlib import Path

import pytest

import mltune
from mltune.config.document import SpecDocument
from tests.support import generate_table, invoke, prepare_spec


def test_overrides_do_not_remove_each_other():
    overrides = ["split.time=A", "split.group=B", "split.folds=3", "split.validation=0.2"]
    expected = {"time": "A", "group": "B", "folds": 3, "validation": 0.2}
    assert SpecDocument.open({}, overrides).values["split"] == expected


def test_override_replaces_an_exclusive_key_of_the_spec():
    spec = {"split": {"folds": 3, "independent": True}}
    document = SpecDocument.open(spec, ["split.validation=0.2", "split.group=B"])
    assert document.values["split"] == {"validation": 0.2, "group": "B"}


@pytest.mark.parametrize(
    "argv",
    [
        ["train", "--data", "table.csv", "--target", "a", "--target=y"],
        ["predict", "run", "new.csv", "-o", "a.csv", "--output", "b.csv"],
    ],
)
def test_repeated_single_valued_option_is_rejected(argv):
    assert "was given 2 times" in invoke(*argv, code=2).stderr


def test_numeric_data_path_is_relative_to_the_spec():
    Path("project").mkdir()
    Path("project/spec.yaml").write_text('data: {path: "2024"}')
    path = SpecDocument.open("project/spec.yaml").values["data"]["path"]
    assert Path(path) == Path("project/2024").absolute()


def test_prediction_arguments_are_checked():
    run = mltune.train(prepare_spec(model="linear"))
    assert run.validation_table(keep="colour").columns[0] == "colour"
    with pytest.raises(mltune.InputError, match=r"'intervals'\. Did you mean `interval`"):
        run.predict_table(generate_table(), intervals=0.9)


def test_corrupt_model_is_rejected_without_assertions():
    mltune.train(prepare_spec(model="linear")).export("model")
    Path("model/member-0.npz").write_bytes(b"corrupt")
    # As `python -O` for mltune alone: that flag would also recompile every library.
    script = """if True:
        from importlib.machinery import SourceFileLoader as Loader
        get_code = Loader.get_code
        def compile_module(loader, name):
            if not name.startswith("mltune"):
                return get_code(loader, name)
            return compile(loader.get_data(loader.path), loader.path, "exec", optimize=1)
        Loader.get_code = compile_module
        import mltune
        mltune.load("model")"""
    argv = [sys.executable, "-c", script]
    assert "InputError" in subprocess.run(argv, capture_output=True, text=True).stderr
