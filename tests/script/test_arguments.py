import json
from pathlib import Path

import pytest
import yaml

from mltune.script.arguments import build_argv, find_flag_keys
from mltune.script.config_template import render_template
from mltune.script.template import find_placeholders, flatten_config
from mltune.tuning.space import Space

CONFIG = {
    "lr": 0.1,
    "shift": -1e-05,
    "augment": True,
    "amp": False,
    "depth": None,
    "layers": [64, 32],
    "optimizer": {"name": "a b"},
    "flag": "",
}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("{args}", "--lr|0.1|--shift=-1e-05|--augment|--layers|64|32|--optimizer.name|a b"),
        ("{lr} {shift} {optimizer} {args}", '0.1|-1e-05|{"name": "a b"}|--augment|--layers|64|32'),
        (
            "{overrides}",
            "lr=0.1|shift=-1e-05|augment=true|amp=false|depth=null|layers=[64,32]"
            '|optimizer.name="a b"|flag=""',
        ),
        ("--hidden {*layers} --json {layers}", "--hidden|64|32|--json|[64, 32]"),
        ("--depth {depth} --depth={depth} depth={depth} {depth}", "depth=null|null"),
        ("--momentum {optimizer.momentum} --m={optimizer.momentum} -v", "-v"),
        ("--verbose {flag}", "--verbose"),
    ],
)
def test_placeholders_expand_to_arguments(command, expected):
    arguments = command.split()
    flag_keys = find_flag_keys(Space({"flag": {"choice": ["--use-bn", ""]}}))
    argv = build_argv(
        arguments, dict(flatten_config(CONFIG)), CONFIG, find_placeholders(arguments), flag_keys
    )
    assert argv == expected.split("|")


def test_yaml_template_keeps_its_other_values():
    path = Path("config.yaml")
    path.write_text("base: &base {adam: {lr: 1, eps: 2}}\ntrain: {<<: *base, id: 010, on: '${x}'}")
    rendered = render_template(path, {"train.adam.lr": 1e-05, "model": {"layers": [8, 4]}})
    expected = yaml.safe_load(path.read_text()) | {"model": {"layers": [8, 4]}}
    expected["train"]["adam"] = {"lr": 1e-05, "eps": 2}
    assert yaml.safe_load(rendered) == expected


def test_json_template_is_merged():
    path = Path("config.json")
    path.write_text('{"a": {"b": 1, "c": 2}, "d.e": 3}')
    rendered = render_template(path, {"a.b": 5, "d.e": 6})
    assert json.loads(rendered) == {"a": {"b": 5, "c": 2}, "d.e": 6}
