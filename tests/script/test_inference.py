"""Inferring the curve from logs.

Each file in logs/ is the output of a real library, with the history that its own API returned.
"""

import json
import re
from pathlib import Path

import pytest

from mltune.config import yaml12
from mltune.script.metrics.files import MetricFile
from mltune.script.metrics.inference import AmbiguousMetric, infer_curve
from mltune.script.metrics.reports import StreamParser

LOGS = Path(__file__).with_name("logs")
VALUES = [0.91, 0.72, 0.53, 0.64]


def infer(name, budget, stdout, stderr="", regex=None):
    reports = [
        report
        for stream, text in (("stdout", stdout), ("stderr", stderr))
        for report in StreamParser(stream, [name], {name: regex} if regex else {}).feed(
            f"{text}\n".encode()
        )
    ]
    return infer_curve(name, reports, budget, counts_units=budget is not None)


def get_values(candidate):
    return [step.report.value for step in candidate.steps]


def format_epochs(template):
    return "\n".join(
        template.format(epoch=index + 1, step=250 * index, value=value, other=value + 1)
        for index, value in enumerate(VALUES)
    )


@pytest.mark.parametrize("path", sorted(LOGS.glob("*.json")), ids=lambda path: path.stem)
def test_real_log_gives_the_librarys_history(path):
    log = json.loads(path.read_bytes())
    for name, expected in log["history"].items():
        candidate = infer(name, log["budget"], log["stdout"], log["stderr"])
        assert get_values(candidate) == pytest.approx(expected, rel=0.003)
        assert candidate.pattern.is_verified
        assert candidate.steps[-1].unit == log["budget"]


ULTRALYTICS = """
      Epoch    GPU_mem   box_loss   cls_loss   dfl_loss  Instances       Size
\r        {epoch}/4         0G      1.2      1.5      1.2        217        640: 100%|██| 8/8
\r      Class     Images  Instances      Box(P          R      mAP50  mAP50-95): 100%|██| 4/4
        all        128        929       0.64      0.53      {other}      {value}"""
MNIST = """Train Epoch: {epoch} [0/200 (0%)]\tLoss: 2.3
Train Epoch: {epoch} [100/200 (50%)]\tLoss: 2.{epoch}

Test set: Average loss: {value}, Accuracy: {epoch}/200 (1%)"""
NANOGPT = "step {step}: train loss {other}, val loss {value}\niter {step}: loss 4.2, time 31.5ms"


@pytest.mark.parametrize(
    ("name", "before", "template", "after"),
    [
        ("loss", "", MNIST, ""),
        ("val_loss", "", NANOGPT, ""),
        ("val_acc", "", "acc.: {other} - val. acc.: {value}", ""),
        ("mAP50-95", "", ULTRALYTICS, ULTRALYTICS.format(epoch=4, value=9, other=9)),
        ("loss", "Initial loss: 9", "epoch {epoch} loss: {value}", "Test loss: 0.1"),
        ("loss", "epoch 0 loss: 9", "epoch {epoch} loss: {value}", ""),
        ("loss", "loss: 9", "Epoch {epoch}/4\nloss: {value}", "loss: 0.1"),
        ("loss", "", "loss: {value}\nEpoch {epoch} done", ""),
        ("loss", "", "loss: {value}", "loss: 0.1 (test)"),
        ("loss", "", "epoch {epoch} loss={value}\nbest loss=0.91", ""),
        ("val loss", "Epoch  Train loss  Val loss", "{epoch}  {other}  {value}", ""),
        ("val_loss", "epoch,loss,val_loss", "{epoch},{other},{value}", ""),
        ("val_loss", "| epoch | val_loss |\n|---|---|", "| {epoch} | {value} |", ""),
        ("eval.loss", "", '{{"epoch": {epoch}, "eval": {{"loss": {value}}}}}', ""),
    ],
)
def test_layout_gives_its_curve(name, before, template, after):
    candidate = infer(name, 4, f"{before}\n{format_epochs(template)}\n{after}")
    assert get_values(candidate) == VALUES
    assert candidate.pattern.is_verified


def test_budget_in_iterations_gives_the_printed_index_as_the_unit():
    steps = infer("val loss", 750, format_epochs(NANOGPT)).steps
    assert [step.unit for step in steps] == [250, 500, 750]


def test_lines_with_a_varying_marker_are_one_curve():
    log = "epoch 1 improved loss=3\nepoch 2 loss=4\nepoch 3 improved loss=2"
    assert get_values(infer("loss", 3, log)) == [3, 4, 2]


@pytest.mark.parametrize("budget", [None, 4])
@pytest.mark.parametrize("values", [VALUES, sorted(VALUES, reverse=True)])
@pytest.mark.parametrize("prints_every_epoch", [False, True])
def test_running_best_is_never_the_curve(budget, values, prints_every_epoch):
    lines = []
    for epoch, value in enumerate(values, 1):
        lines.append(f"Epoch {epoch} Val Loss {value}")
        if prints_every_epoch or value == min(values[:epoch]):
            lines.append(f"best val_loss: {min(values[:epoch])}")
    candidate = infer("val_loss", budget, "\n".join(lines))
    assert get_values(candidate) == values
    assert candidate.first_report.text.startswith("Epoch")


def test_table_row_with_an_empty_cell_is_read():
    log = "epoch    loss  saved   time\n    1     3.0      +    0.1\n    2     4.0           0.1"
    assert get_values(infer("loss", 2, log)) == [3, 4]


def test_successive_bars_on_one_line_are_separate_steps():
    frames = "\r50%|#| 1/2 [loss={other}]\r100%|##| 2/2 [loss={value}]"
    assert get_values(infer("loss", 4, format_epochs(frames).replace("\n", ""))) == VALUES


def test_early_stopping_is_scored_but_not_verified():
    candidate = infer("loss", 9, "Final loss: 0.64", format_epochs("epoch {epoch} loss: {value}"))
    assert get_values(candidate) == VALUES
    assert not candidate.pattern.is_verified


def test_curve_longer_than_the_budget_raises():
    with pytest.raises(AmbiguousMetric, match=r"(?s)objective.budget, which is 2.*4 steps"):
        infer("loss", 2, format_epochs("loss: {value}") + "\nFinal loss: 0.1")


@pytest.mark.parametrize("budget", [4, None])
@pytest.mark.parametrize(
    "template",
    [
        "step {step}: train loss {other}, val loss {value}",
        "[{epoch}]\tvalidation_0-loss:{other}\tvalidation_1-loss:{value}",
        "epoch {epoch} loss: {other} (train)\nepoch {epoch} loss: {value} (val)",
        "loss: {other}\nvalidation loss: {value}",
    ],
)
def test_ambiguity_lists_a_working_entry_per_candidate(template, budget):
    log = format_epochs(template)
    with pytest.raises(AmbiguousMetric) as error:
        infer("loss", budget, log)
    entries = [yaml12.load(text, "")[0] for text in re.findall(r"metrics: \{.*", str(error.value))]
    regexes = [entry["metrics"]["loss"]["regex"] for entry in entries]
    curves = sorted(get_values(infer("loss", budget, log, regex=regex)) for regex in regexes)
    assert curves == [VALUES, [value + 1 for value in VALUES]]


@pytest.mark.parametrize(
    "content",
    [
        "epoch,loss,val.acc\n0,3,\n0,,0.5\n1,2,\n1,,0.75\n",
        '{"val": {"acc": 0.5}}\n{"loss": 1}\n{"val": {"acc": 0.75}}\n',
        '{"val.acc": [0.5, 0.75]}',
        '{"history": [{"val.acc": 0.5}, {"loss": 1}, {"val.acc": 0.75}]}',
    ],
)
def test_metric_file_is_read_in_all_formats(content):
    file = MetricFile(Path(), "metrics-*.txt", "val.acc")
    Path("metrics-0.txt").write_text(content)
    assert [report.value for report in file.read_reports(is_final=True)] == [0.5, 0.75]


def test_rows_of_an_earlier_trial_are_not_read():
    path = Path("metrics.csv")
    path.write_text("loss\n1\n")
    file = MetricFile(Path(), "metrics.csv", "loss")
    assert file.read_reports(is_final=True) == []
    path.write_text("loss\n1\n2\n")
    assert [report.value for report in file.read_reports(is_final=True)] == [2]
