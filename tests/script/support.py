"""Writes a script and its spec to the working directory."""

import sys
from pathlib import Path

import pandas as pd

from tests.support import write_spec

SCRIPT_HEADER = "import json, os, sys, time\nx = float(sys.argv[1])\n"


def write_script(body, arguments="{x}", trials=6, search=None, space=None, **objective):
    Path("train.py").write_text(SCRIPT_HEADER + body)
    objective = {
        "command": f"'{sys.executable}' -S train.py {arguments}",
        "minimize": "loss",
    } | objective
    sections = {"space": {"x": {"uniform": [0, 1]}} | (space or {})}
    return write_spec(
        {"objective": objective, "search": {"trials": trials} | (search or {})} | sections
    )


def read_trials(directory="run"):
    return pd.read_csv(f"{directory}/trials.csv").sort_values("trial").set_index("trial")
