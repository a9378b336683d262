"""Replacing an export is atomic."""

import errno
import itertools
import os
import shutil
from pathlib import Path

import pytest

import mltune
from mltune.storage import directory_update
from mltune.tabular.pipeline.model import FinalModel
from tests.support import generate_table, prepare_spec

FILE_OPERATIONS = ("mkdir", "rename", "replace", "unlink", "rmdir", "fsync")


@pytest.fixture
def runs():
    """Two runs whose models have different sets of files."""
    folds = mltune.train(prepare_spec(model="linear", final="best") | {"split": {"folds": 3}})
    refit = mltune.train(prepare_spec(model={"type": "linear", "l2": 9}), out="refit")
    return folds, refit


def predict(directory):
    return mltune.load(directory).predict(generate_table(1, seed=1)).item()


def list_files(directory):
    return sorted(path.name for path in Path(directory).iterdir())


def intercept_file_operations(monkeypatch, callback):
    """Calls `callback` before each operation that changes the file system."""

    def wrap(operation):
        def call(*arguments, **keywords):
            callback()
            return operation(*arguments, **keywords)

        return call

    for name in FILE_OPERATIONS:
        monkeypatch.setattr(os, name, wrap(getattr(os, name)))


def record_crash_states(monkeypatch, directory, action):
    """Returns a copy of `directory` for each point of `action` at which a kill could leave it."""
    states = []
    is_copying = False

    def copy_state():
        nonlocal is_copying
        if not is_copying and directory.exists():
            is_copying = True
            states.append(shutil.copytree(directory, Path(f"state-{len(states)}")))
            is_copying = False

    with monkeypatch.context() as patch:
        intercept_file_operations(patch, copy_state)
        action()
    return states


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_every_crash_state_predicts_and_can_be_exported_over(runs, order, monkeypatch):
    old, new = (runs[index] for index in order)
    directory = old.export("model")
    (directory / "notes.txt").write_text("The user's file.")
    states = record_crash_states(monkeypatch, directory, lambda: new.export(directory))
    predictions = [value for value, _ in itertools.groupby(map(predict, states))]
    assert predictions == [predict(old.folder), predict(new.folder)]
    assert len(states) > 20
    assert set(list_files(directory)) == {"notes.txt", *list_files(new.export("fresh"))}
    for state in states:
        new.export(state)
        assert list_files(state) == list_files(directory)


def test_killed_first_export_can_be_repeated(runs, monkeypatch):
    for state in record_crash_states(monkeypatch, Path("model"), lambda: runs[1].export("model")):
        assert predict(runs[1].export(state)) == predict("model")


def test_full_disk_keeps_the_previous_export(runs, monkeypatch):
    old, new = runs
    old.export("model")
    expected_files = list_files("model")
    real_fsync = os.fsync
    for capacity in range(len(list_files(new.folder / "model")) + 1):
        remaining = iter(range(capacity))

        def fsync(descriptor, remaining=remaining):
            if next(remaining, None) is None:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            real_fsync(descriptor)

        with monkeypatch.context() as patch, pytest.raises(mltune.MltuneError, match="No space"):
            patch.setattr(os, "fsync", fsync)
            new.export("model")
        assert list_files("model") == expected_files
        assert predict("model") == predict(old.folder)


def test_load_during_an_export_returns_one_complete_model(runs, monkeypatch):
    old, new = runs
    old.export("model")
    access_file = directory_update._access_committed_file
    exports = [new]

    def export_before_second_member(directory, name, access):
        if name == "member-1.npz" and exports:
            exports.pop().export("model")
        return access_file(directory, name, access)

    monkeypatch.setattr(directory_update, "_access_committed_file", export_before_second_member)
    assert predict("model") == predict(new.folder)


def test_every_crash_state_of_an_extension_predicts(monkeypatch):
    spec = prepare_spec(model={"type": "linear", "l2": {"choice": [9, 0]}})
    search = {"strategy": "grid", "first": [{"model": {"l2": 9}}]}
    mltune.tune(spec | {"search": search | {"trials": 1}}, out="run", workers=1)
    old_prediction = predict("run")
    save = FinalModel.save
    states = []

    def record_save(*arguments):
        states.extend(record_crash_states(monkeypatch, Path("run"), lambda: save(*arguments)))

    monkeypatch.setattr(FinalModel, "save", record_save)
    mltune.tune(spec | {"search": search | {"trials": 2}}, out="run", workers=1)
    predictions = [value for value, _ in itertools.groupby(map(predict, states))]
    assert predictions == [old_prediction, predict("run")]
