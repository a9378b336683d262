import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mltune.script.metrics.reports import StreamParser


def parse_metrics(line, name="loss"):
    parser = StreamParser("stdout", [name], {})
    list(parser.feed(f"{line}\n".encode()))
    return parser.metrics


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Epoch 3/9 - loss: 0.5 - val_loss: 1e-3", {"loss": 0.5, "val_loss": 0.001}),
        ("2027-01-04 12:30:01 INFO val/acc=-2.", {"val/acc": -2}),
        ("{'loss': 0.25, 'acc': tensor(0.5, device='cuda')}", {"loss": 0.25, "acc": 0.5}),
        ('{"eval": {"acc": 1}, "ok": true, "name": "a=1"}', {"eval.acc": 1}),
        ("loss=np.float64(2.5), acc = 91.5%", {"loss": 2.5, "acc": 91.5}),
        ("time: 12:30, version=1.2.3, date: 2024-01-02, mode=info, gpu=3090ti", {}),
        ("loss=inf", {"loss": math.inf}),
        ("loss: 1,200.25, size=3", {"loss": 1200.25, "size": 3}),
        ("loss=1,size=3", {"loss": 1, "size": 3}),
        ("loss: 0,25", {"loss": 0.25}),
        ("loss -0.5", {"loss": -0.5}),
        ("loss - 0.5", {"loss": 0.5}),
        ("| loss | 0.5 |", {"loss": 0.5}),
        ("Loss (mean) -> [0.5]", {"loss": 0.5}),
        ("loss: 101/200 (50%)", {"loss": 50.5}),
    ],
)
def test_metrics_are_parsed_from_a_line(line, expected):
    assert parse_metrics(line) == expected


def test_name_matches_other_case_and_word_separators():
    assert parse_metrics("Val Loss 2 train_loss=1", "val_loss") == {"val_loss": 2, "train_loss": 1}


@given(st.lists(st.floats(allow_nan=False), max_size=5), st.integers(1, 30))
def test_values_are_exact_at_any_chunk_size(values, chunk_size):
    output = "".join(f"é loss={value!r}\r\n" for value in values).encode()
    parser = StreamParser("stdout", ["loss"], {})
    chunks = [output[start : start + chunk_size] for start in range(0, len(output), chunk_size)]
    reports = [report for chunk in chunks for report in parser.feed(chunk)]
    assert [report.value for report in reports if not report.is_bar] == values
