"""A command imports only the code that it runs."""

import subprocess
import sys

import pytest

from tests.support import write_spec

REPORT_MODULES = """if True:
    import os, sys
    from mltune.cli import main
    os._exit = lambda code: print(code, *sys.modules, file=sys.stderr)
    main()"""


@pytest.mark.parametrize(
    ("spec", "unused_packages"),
    [
        (
            {"data": {"sample": "iris"}, "model": "linear", "optimizer": {"epochs": 2}},
            (
                "mltune.script",
                "mltune.api",
                "mltune.tabular.monitoring",
                "scipy",
                "lightgbm",
                "ssl",
            ),
        ),
        (
            {
                "objective": {
                    "command": [sys.executable, "-c", "print('loss=1')"],
                    "minimize": "loss",
                }
            },
            ("mltune.tabular", "mltune.api"),
        ),
    ],
    ids=["table", "script"],
)
def test_train_skips_unused_packages(spec, unused_packages):
    argv = [sys.executable, "-c", REPORT_MODULES, "train", write_spec(spec), "--quiet"]
    stderr = subprocess.run(argv, capture_output=True, text=True).stderr
    code, *modules = stderr.split()
    assert code == "0", stderr
    assert not set(unused_packages) & set(modules)
