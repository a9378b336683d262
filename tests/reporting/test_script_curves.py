import pandas as pd
import pytest

from tests.script.support import read_trials, write_script
from tests.support import invoke

RESUMING_SCRIPT = """
path = os.path.join(sys.argv[3], "epoch")
last_epoch = int(open(path).read()) if os.path.exists(path) else 0
for epoch in range(last_epoch + 1, int(sys.argv[2]) + 1):
    print(json.dumps({"loss": x + 1 / epoch}))
open(path, "w").write(sys.argv[2])
"""


def test_curve_of_a_resumed_trial_covers_every_rung():
    spec_file = write_script(RESUMING_SCRIPT, "{x} {budget} {checkpoint}", trials=2, budget=9)
    invoke("tune", spec_file, "--out", "run")
    curve = pd.read_csv("run/curves.csv").query("trial == 1")
    x = read_trials().loc[1, "x"]
    assert curve["budget"].tolist() == list(range(1, 10))
    assert curve["validation"].tolist() == pytest.approx([x + 1 / epoch for epoch in range(1, 10)])
