import json
import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import dask
import pytest
from distributed import Client, LocalCluster
from distributed.core import Status

import mltune
from mltune.core.cpu import get_blas_libraries
from mltune.core.jobs import Job
from mltune.executors.cluster import ClusterWorkers
from tests.jobs import Echo, Endless, KillsWorker, Unloadable
from tests.run.test_resume import SLOW, read_jobs, start_until
from tests.support import ROOT, generate_table, invoke_json, prepare_spec, read_trials, write_spec


@pytest.fixture
def cluster(tmp_path_factory):
    """A scheduler and two workers on loopback, in a directory that the client does not use."""
    directory = tmp_path_factory.mktemp("cluster")
    processes = []

    def start_process(*arguments):
        command = [
            sys.executable,
            "-m",
            "dask",
            *arguments,
            "--host",
            "127.0.0.1",
            "--no-dashboard",
        ]
        command += ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", "scheduler.json"]
        processes.append(subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL))

    try:
        start_process("scheduler", "--port", "0")
        for _ in range(2):
            start_process("worker", "--nthreads", "1", "--no-nanny")
        with Client(scheduler_file=str(directory / "scheduler.json"), timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
        yield json.loads((directory / "scheduler.json").read_text())["address"], processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_trials_are_unchanged_by_a_lost_worker(cluster):
    address, workers = cluster
    name = write_spec(prepare_spec(**SLOW, split={"folds": 2}, search={"trials": 30}))
    local = mltune.tune(name, out="local", workers=1)
    running = start_until(
        "tune",
        name,
        "--out",
        "remote",
        "--cluster",
        address,
        until=lambda: len(read_jobs("remote")) >= 20,
    )
    workers[0].kill()
    errors = running.communicate(timeout=120)[1]
    assert running.returncode == 0, errors
    assert read_trials("remote") == read_trials("local")
    assert mltune.load("remote").predict(generate_table()).equals(local.predict(generate_table()))


def test_commands_and_functions_run_on_a_cluster(cluster):
    for name, budget in (("plain", 27), ("checkpoints", 27), ("generator", 9)):
        spec = ROOT / f"experiments/script_{name}.yaml"
        arguments = "--set", "search.trials=4", "--out", name, "--cluster", cluster[0]
        best = invoke_json("tune", spec, *arguments)["best"]
        assert (trials := mltune.load(name).trials)["status"].isin(["complete", "pruned"]).all()
        assert len(trials) == 4 and trials["budget"][0] == budget and best["validation"] > 0
        assert Path(name, f"trials/{best['trial']}/log.txt").exists()


def test_invalid_scheduler_address_raises():
    with pytest.raises(mltune.InputError, match="no Dask scheduler"):
        mltune.train(prepare_spec(model="linear"), cluster="nonsense://127.0.0.1:1")
    assert not Path("runs").exists()


@pytest.fixture
def empty_cluster():
    """A scheduler in this process, with no workers yet."""
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with LocalCluster(n_workers=0, threads_per_worker=1, processes=False, **options) as cluster:
        yield cluster


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return True
        time.sleep(0.01)
    return False


def add_worker(cluster):
    cluster.scale(1)
    cluster.wait_for_workers(1)
    return next(iter(cluster.workers.values()))


def has_plugin(cluster):
    registries = [
        cluster.scheduler.worker_plugins,
        *(worker.plugins for worker in cluster.workers.values()),
    ]
    return any(name.startswith("mltune") for plugins in registries for name in list(plugins))


def test_scheduler_without_workers_warns_and_raises_at_the_deadline(empty_cluster, caplog):
    spec = prepare_spec(model={"type": "linear", "l2": {"log": [1e-6, 1]}}, search={"time": 0.1})
    with pytest.raises(mltune.MltuneError, match=r"search.time has elapsed.*no workers"):
        mltune.tune(spec, cluster=empty_cluster.scheduler_address)
    assert "has no workers. Waiting" in caplog.text and wait_until(
        lambda: not has_plugin(empty_cluster)
    )


def test_late_worker_loads_the_plugin_once_and_is_restored(empty_cluster, caplog):
    with get_blas_libraries().limit(limits=2):
        before = get_blas_libraries().info()
        with closing(ClusterWorkers(Echo(), empty_cluster.scheduler_address)) as workers:
            futures = [workers.submit(Job({}, 0, (1,))) for _ in range(3)]
            assert wait_until(lambda: "no workers" in caplog.text)
            add_worker(empty_cluster)
            assert sorted(future.result(30).result.spent for future in futures) == [1, 2, 3]
        assert wait_until(
            lambda: not has_plugin(empty_cluster) and get_blas_libraries().info() == before
        )


def test_close_fails_pending_jobs_and_leaves_the_cluster_usable(empty_cluster):
    for _ in range(3):
        with closing(ClusterWorkers(Echo(), empty_cluster.scheduler_address)) as workers:
            futures = [workers.submit(Job({}, 0, (1,))) for _ in range(30)]
        assert all(isinstance(future.exception(10), mltune.MltuneError) for future in futures)
    add_worker(empty_cluster)
    with closing(ClusterWorkers(Echo(), empty_cluster.scheduler_address)) as workers:
        assert workers.submit(Job({}, 0, (1,))).result(30).result.spent == 1


def test_plugin_that_fails_to_load_is_unregistered(empty_cluster):
    add_worker(empty_cluster)
    with pytest.raises(mltune.MltuneError, match=r"cannot load the objective: .*No module named"):
        ClusterWorkers(Unloadable(), empty_cluster.scheduler_address)
    assert wait_until(lambda: not has_plugin(empty_cluster))


def test_cancel_jobs_frees_the_worker_thread(empty_cluster):
    worker = add_worker(empty_cluster)
    with closing(ClusterWorkers(Endless(), empty_cluster.scheduler_address)) as workers:
        workers.submit(Job({}, 0, (1,)))
        assert wait_until(lambda: worker.active_threads)
        workers.cancel_jobs()
        assert wait_until(lambda: not worker.active_threads)


def pause_worker(cluster, worker):
    """Sets the status that Dask sets when a worker's memory exceeds its `pause` fraction."""
    worker.memory_manager.memory_pause_fraction = False  # otherwise it would resume the worker
    worker.loop.add_callback(setattr, worker, "status", Status.paused)
    assert wait_until(lambda: not cluster.scheduler.running)


def test_paused_worker_does_not_outlast_the_time_limit(empty_cluster):
    pause_worker(empty_cluster, add_worker(empty_cluster))
    with closing(
        ClusterWorkers(Echo(), empty_cluster.scheduler_address, time.monotonic())
    ) as workers:
        assert "paused for memory" in str(workers.submit(Job({}, 0, (1,))).exception(10))


def test_paused_worker_keeps_its_running_job_and_loses_its_queued_one(empty_cluster):
    worker = add_worker(empty_cluster)
    get_call_stack = worker.handlers["call_stack"]
    requests = []

    def fail_once(keys):
        """As when the worker dies during the first request."""
        requests.append(keys)
        if len(requests) == 1:
            raise ConnectionResetError
        return get_call_stack(keys)

    worker.handlers["call_stack"] = fail_once
    with closing(
        ClusterWorkers(Endless(), empty_cluster.scheduler_address, time.monotonic())
    ) as workers:
        running = workers.submit(Job({}, 0, (1,)))
        assert wait_until(lambda: worker.active_threads)
        workers.submit(Job({}, 0, (1,)))
        assert wait_until(lambda: worker.state.ready)
        pause_worker(empty_cluster, worker)
        assert wait_until(lambda: not worker.state.ready)
        assert wait_until(
            lambda: empty_cluster.scheduler.unrunnable or empty_cluster.scheduler.queued
        )
        assert worker.active_threads and not running.done()


def test_job_that_kills_its_worker_fails_alone(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(n_workers=1, threads_per_worker=2, **addresses) as cluster,
        closing(ClusterWorkers(KillsWorker(), cluster.scheduler_address)) as workers,
    ):
        futures = [workers.submit(Job({"crash": crash}, 0, (1,))) for crash in (False, True)]
        assert [future.result(90).result.status for future in futures] == ["complete", "failed"]


CLIENT_SCRIPT = """
import sys
from mltune.executors.cluster import ClusterWorkers
from mltune.core.jobs import Job
from tests.jobs import Endless
workers = ClusterWorkers(Endless(), sys.argv[1])
workers.cancel_jobs()
workers.cancel_jobs()
workers.submit(Job({}, 0, (1,))).result()
"""


def test_killed_client_leaves_no_plugin_and_no_job(empty_cluster):
    worker = add_worker(empty_cluster)
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    command = subprocess.Popen(
        [sys.executable, "-c", CLIENT_SCRIPT, empty_cluster.scheduler_address], env=env
    )
    try:
        assert wait_until(lambda: worker.active_threads) and has_plugin(empty_cluster)
    finally:
        command.kill()
        command.wait()
    assert wait_until(lambda: not has_plugin(empty_cluster) and not worker.active_threads)
