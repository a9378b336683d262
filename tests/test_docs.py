import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from docs.scripts.transcripts import GUIDES, refresh_guide
from mltune.config import yaml12
from mltune.config.document import SpecDocument
from mltune.core import limits
from mltune.engine.optimizers import OPTIMIZERS
from mltune.run.kind import RunRequest
from mltune.script.options import ObjectiveOptions
from mltune.script.session import ScriptKind
from mltune.tabular.data.options import DataOptions
from mltune.tabular.metrics import ALL_METRICS
from mltune.tabular.models import MODELS
from mltune.tabular.series.options import ForecastOptions
from mltune.tabular.spec.sections import TableSpec
from mltune.tabular.splitting.options import SplitOptions
from mltune.tabular.transformers import FeatureOptions
from mltune.tuning.options import SearchOptions
from mltune.tuning.strategies import STRATEGIES
from tests.support import ROOT, generate_table, invoke, prepare_plan, skip_on_windows, write_spec

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *GUIDES]
REFERENCE = (ROOT / "docs/spec.md").read_text()
EXPERIMENTS = sorted(ROOT.glob("experiments/*.yaml"))


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def build_plan(path, command):
    document = SpecDocument.open(path)
    is_script = "objective" in document.values
    return (
        ScriptKind(RunRequest(command, document, worker_count=1)).plan
        if is_script
        else prepare_plan(path, command)
    )


def parse_documented_defaults(heading):
    """Returns the documented default of each key, in the sections that match `heading`."""
    sections = [
        section for section in re.split(r"\n#+ ", REFERENCE) if heading in section.splitlines()[0]
    ]
    rows = re.findall(r"^\| (`.*?) \|(.*?)\|", "\n".join(sections), re.MULTILINE)
    return {key: default.strip() for keys, default in rows for key in re.findall("`(.*?)`", keys)}


SECTION_TYPES = {
    "Top level": TableSpec,
    "`data`": DataOptions,
    "`split`": SplitOptions,
    "`forecast`": ForecastOptions,
    "`search`": SearchOptions,
    "`features`": FeatureOptions,
    "`objective`": ObjectiveOptions,
}
SECTION_TYPES |= {f"`{name}`": options_type for name, options_type in MODELS.items()}


@pytest.mark.parametrize("heading", SECTION_TYPES)
def test_reference_lists_every_key_and_default(heading):
    fields = {
        info.alias or name: info
        for name, info in SECTION_TYPES[heading].model_fields.items()
        if name != "type"
    }
    documented_defaults = parse_documented_defaults(heading)
    assert set(documented_defaults) == set(fields)
    for key, field in fields.items():
        if field.is_required() or field.default is None:
            assert documented_defaults[key] in ("", "by table"), key
        else:
            assert yaml12.load(documented_defaults[key].strip("`"), key)[0] == json.loads(
                json.dumps(field.default)
            ), key


def test_the_reference_has_every_optimizer_key_name_and_limit():
    assert set(parse_documented_defaults("Optimizers")) == {
        key for options_type in OPTIMIZERS.values() for key in options_type.model_fields
    }
    assert all(f"`{name}`" in REFERENCE for name in (*OPTIMIZERS, *ALL_METRICS, *STRATEGIES))
    limit_values = [value for name, value in vars(limits).items() if name.isupper()]
    assert all(
        f"| {value if value < 2**30 else value >> 20:,} |" in REFERENCE for value in limit_values
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_and_examples_run(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / target if target else page).read_text()
        headings = [
            re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", text, re.MULTILINE)
        ]
        assert not anchor or anchor in headings, (target, anchor)
    for text in extract_code_blocks(page, "yaml"):
        Path("train.py").touch()
        assert build_plan(write_spec(text), "tune").space.axes
    for text in extract_code_blocks(page, "python"):
        exec(text, {})


def run_lines(lines):
    for argv in filter(None, (shlex.split(line, comments=True) for line in lines)):
        if argv[0] == "mltune":
            invoke(*argv[1:])
        elif argv[0] == "python":
            subprocess.run([sys.executable, *argv[1:]], check=True)


def list_tokens(text):
    """Returns the words and numbers of `text`, without its rules and plots."""
    tokens = re.findall(r"-?\d+(?:\.\d+)?(?:e-?\d+)?|[A-Za-z_]+", text)
    return [float(token) if token[-1].isdigit() else token for token in tokens]


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.name)
def test_guides_quote_current_output(guide):
    """To refresh a guide, run `make docs`. The tolerance allows for other processors."""
    expected = [
        token if isinstance(token, str) else pytest.approx(token, rel=0.05, abs=0.02)
        for token in list_tokens(guide.read_text())
    ]
    assert list_tokens(refresh_guide(guide)) == expected


def test_retraining_workflow_runs_the_commands_of_its_guide():
    text = (ROOT / "docs/guides/retrain-in-ci.md").read_text()
    workflow = yaml.safe_load(re.search(r'retrain.yml"\n(.*?)```', text, re.DOTALL)[1])
    commands = [step.get("run", "") for step in workflow["jobs"]["retrain"]["steps"]]
    mltune_commands = [command for command in commands if command.startswith("mltune")]
    assert len(mltune_commands) == 4
    assert all(f"$ {command}\n" in text for command in mltune_commands)


def test_glossary_index_leads_to_pages_that_use_each_term():
    index = (ROOT / "docs/glossary.md").read_text().partition("## Index")[2]
    entries = re.findall(r"^\| (.+?) \| \[.+?\]\(([^#)]+)", index, re.MULTILINE)
    assert entries
    for term, page in entries:
        assert term.lower() in (ROOT / "docs" / page).read_text().lower(), term


def test_the_hand_off_page_runs():
    run_lines("".join(extract_code_blocks(ROOT / "docs/hand-off.md", "sh")).splitlines())
    assert Path("model/card.md").exists()


def test_readme_commands_run():
    generate_table(60).rename(columns={"y": "price"}).to_csv("houses.csv", index=False)
    generate_table(5).to_csv("new.csv", index=False)
    lines = "".join(extract_code_blocks(ROOT / "README.md", "sh")).replace("60s", "1s").splitlines()
    run_lines(line for line in lines if line.startswith("mltune"))
    assert len(Path("prices.csv").read_text().splitlines()) == 6


@pytest.mark.skipif(os.name != "posix", reason="the workflow is for a Linux runner")
@skip_on_windows("`sh`, in which the workflow's steps run")
def test_github_workflow_detects_test_evaluation_of_earlier_release(monkeypatch):
    job = yaml.safe_load((ROOT / "docs/github-actions.yml").read_text())["jobs"]["model"]
    monkeypatch.setenv("MLTUNE_LEDGER", job["env"]["MLTUNE_LEDGER"])
    steps = {step.get("name"): step.get("run") for step in job["steps"]}
    root_directory = Path.cwd()
    commit = "git -c user.name=a -c user.email=a@localhost commit -q --allow-empty -m start"
    subprocess.run(f"git init -q origin && cd origin && {commit}", shell=True, check=True)
    for release, code in enumerate((0, 3)):
        subprocess.run(
            ["git", "clone", "-q", root_directory / "origin", root_directory / str(release)],
            check=True,
        )
        monkeypatch.chdir(root_directory / str(release))
        model = {"type": "linear", "l2": {"choice": [release + 0.1]}}
        write_spec({"data": {"sample": "diabetes"}, "model": model}, "model.yaml")
        subprocess.run(["sh", "-ec", steps["Fetch the ledger"]], check=True)
        run_lines(steps["Gate on validation rows"].splitlines()[:1])
        invoke(*shlex.split(steps["Score the test rows"])[1:], code=code)
        subprocess.run(["sh", "-ec", steps["Keep the ledger"]], check=True)


def test_experiments_match_json_schema_and_cover_all_models_and_strategies():
    from jsonschema import Draft202012Validator

    validator = Draft202012Validator(json.loads(invoke("schema").stdout))
    specs = []
    for path in EXPERIMENTS:
        assert "# Look for:" in path.read_text()
        specs.append(build_plan(path, path.read_text().split()[2]).spec)
        validator.validate(yaml12.load(path.read_text(), path.name)[0])
        validator.validate(specs[-1].to_dict())
    assert {spec.search.strategy for spec in specs} == set(STRATEGIES)
    sections = [spec.model for spec in specs if isinstance(spec, TableSpec)]
    options = [option for section in sections for option in section.get("choice", [section])]
    assert {option.get("type") for option in options} >= set(MODELS)
    assert not validator.is_valid({"data": {}, "model": {"type": "mlp", "widht": 3}})
