import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from threadpoolctl import ThreadpoolController

import mltune
from mltune.core import cpu
from mltune.core.libraries import import_lightgbm
from mltune.tabular.models.network import NetworkModel
from tests.support import ROOT, generate_table, prepare_spec

PERIOD_FILES = {"cpu/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("cgroups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "400000 100000"}, 4),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        ("0::/a", {"b/cpu.max": "100000 100000"}, 64),
        ("3:cpu,cpuacct:/docker/f00\n0::/", {"cpu/cpu.cfs_quota_us": "200000"} | PERIOD_FILES, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1"} | PERIOD_FILES, 64),
        (None, {}, 64),
    ],
)
def test_a_cpu_quota_limits_the_cores(cgroups, files, expected, monkeypatch):
    for name, text in (files | ({"cgroup": cgroups} if cgroups else {})).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    monkeypatch.setattr(cpu, "PROCESS_CGROUPS", Path("cgroup"))
    monkeypatch.setattr(cpu, "CGROUP_ROOT", Path())
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    assert cpu.count_usable_cores() == expected


@pytest.mark.skipif(cpu.count_usable_cores() < 2, reason="one core gives one thread anyway")
def test_jobs_and_predictions_in_the_python_api_start_no_openmp_threads(monkeypatch):
    import_lightgbm()
    openmp = ThreadpoolController().select(user_api="openmp")
    thread_counts = []

    def get_thread_counts():
        return {library["num_threads"] for library in openmp.info()}

    def record_thread_counts(method):
        return lambda *arguments: thread_counts.append(get_thread_counts()) or method(*arguments)

    for name in ("advance", "predict"):
        monkeypatch.setattr(NetworkModel, name, record_thread_counts(getattr(NetworkModel, name)))
    with openmp.limit(limits=3):
        run = mltune.train(prepare_spec(model="linear"))
        run.predict(generate_table())
        assert (
            len(thread_counts) >= 2
            and set().union(*thread_counts) == {1}
            and get_thread_counts() == {3}
        )


MOCK_BLAS_SOURCE = """
static _Thread_local int single, count = 8;
int BLASGetThreading(void) { return single; }
int BLASSetThreading(int mode) { single = mode; return 0; }
int MKL_Get_Max_Threads(void) { return count; }
int MKL_Set_Num_Threads_Local(int n) { return count = n; }
"""
PROBE = """
import ctypes, threading
from mltune.core import cpu
cpu.count_usable_cores = lambda: 8
apple, intel = ctypes.CDLL("./Accelerate.so"), ctypes.CDLL("./libmkl_rt.so")
def job():
    with cpu.limit_thread_local_pools():
        print(apple.BLASGetThreading(), intel.MKL_Get_Max_Threads())
    print(apple.BLASGetThreading(), intel.MKL_Get_Max_Threads())
threading.Thread(target=job).start()
"""


@pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="builds mock libraries for Linux"
)
def test_mkl_and_accelerate_are_limited_on_the_thread_of_a_job():
    Path("blas.c").write_text(MOCK_BLAS_SOURCE)
    subprocess.run(["cc", "-shared", "-fPIC", "blas.c", "-o", "Accelerate.so"], check=True)
    shutil.copy("Accelerate.so", "libmkl_rt.so")
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    output = subprocess.check_output([sys.executable, "-c", PROBE], env=env, text=True)
    assert output.splitlines() == ["1 1", "0 8"]
