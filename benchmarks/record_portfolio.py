"""Records the out-of-fold predictions and CPU seconds of a pool of configs, on development tables.

`python -m benchmarks.record_portfolio [TABLE...]`; `learn_portfolio` then reads the records.
"""

import json
import os
import sys
import time
from multiprocessing import get_context

import numpy as np
import pandas as pd

from benchmarks.harness import SCRATCH, print_row
from benchmarks.tables import DEVELOPMENT, write_split_files
from mltune.core.cpu import SINGLE_THREAD_ENVIRONMENT
from mltune.core.jobs import Job, JobControl
from mltune.tabular.models import parse_model_options
from mltune.tabular.spec import portfolio
from mltune.tabular.spec.families import merge_configs, parse_families
from mltune.tabular.spec.plan import TablePlan, make_plan
from mltune.tabular.spec.sections import parse_spec
from mltune.tabular.training.objective import TableObjective

RECORDS = SCRATCH / "portfolio"
COUNTS = {"boosting": 56, "mlp": 44, "kernel": 12, "forest": 8, "sparse_linear": 8, "linear": 4}
MAX_ROWS = 12_000
MIN_HOLDOUT_ROWS = 3_000


def _draw_config(family: str, rng: np.random.Generator) -> dict:
    def draw_log_uniform(low: float, high: float) -> float:
        return float(f"{np.exp(rng.uniform(np.log(low), np.log(high))):.2g}")

    def draw_choice(*options):
        return options[rng.integers(len(options))]

    extra = {}
    targets: tuple[dict, ...] = {}, {}, {"target_transform": "sqrt"}, {"target_transform": "log"}
    if family == "boosting":
        model = {"trees": portfolio.MAX_TREES, "learning_rate": draw_log_uniform(0.025, 0.12)}
        model |= {
            "leaves": round(draw_log_uniform(4, 100)),
            "min_leaf_rows": round(draw_log_uniform(2, 50)),
        }
        model |= {
            "row_share": draw_log_uniform(0.6, 1),
            "column_share": draw_log_uniform(0.25, 0.9),
            "l2": draw_log_uniform(0.1, 50),
        }
        model |= {
            "extra_trees": draw_choice(False, True),
            "max_levels": draw_choice(0, portfolio.MAX_CATEGORICAL_LEVELS),
        }
        targets += ({}, *({"loss": loss} for loss in ("poisson", "tweedie", "gamma")))
    elif family == "mlp":
        model = {"layers": draw_choice(1, 2, 2, 3, 3), "width": draw_choice(48, 64, 96, 128, 192)}
        model |= {
            "activation": draw_choice("relu", "gelu", "silu"),
            "dropout": draw_choice(0, 0.1, 0.25),
        }
        model |= {"embedding": draw_choice("none", "piecewise", "piecewise")}
        model |= {"bins": draw_choice(8, 24, 64), "embedding_size": draw_choice(4, 4, 8)}
        epochs = draw_choice(0.12, 0.25, 0.5, 1, 1)
        optimizer = {"epochs": epochs, "patience": 20 * (epochs > 0.3)}
        optimizer |= {
            "learning_rate": draw_log_uniform(0.003, 0.02),
            "weight_decay": draw_log_uniform(0.03, 1),
        }
        extra = {"optimizer": optimizer}
        targets += ({"loss": "poisson"},)
    elif family == "kernel":
        smooth = {
            "kernel": "matern52",
            "length_scale": draw_log_uniform(0.5, 2),
            "noise": draw_log_uniform(0.003, 0.3),
        }
        model = draw_choice(
            {"noise": draw_log_uniform(0.01, 0.2)}, {"noise": draw_log_uniform(0.005, 0.05)}, smooth
        )
        model |= {
            "focus": draw_choice(0, 0.15, 0.3, 0.5),
            "rotate": draw_choice(False, False, True),
        }
    elif family == "forest":
        model = {"trees": draw_choice(50, 150), "extra_trees": draw_choice(True, True, False)}
        model |= {
            "min_leaf_rows": draw_choice(1, 1, 2, 4),
            "column_share": draw_log_uniform(0.2, 0.7),
        }
    else:
        sparse = {"l2": draw_log_uniform(0.1, 3), "pairs": draw_choice(False, True)}
        model = sparse if family == "sparse_linear" else {"l2": draw_log_uniform(1e-4, 1e-2)}
    features = {
        name: setting
        for name, setting in portfolio.TRANSFORMER_SETTINGS.items()
        if rng.random() < 0.35
    }
    features |= {"target_means": True} if "crosses" in features else {}
    features = {} if family == "sparse_linear" else features
    return {"model": {"type": family} | model | draw_choice(*targets), "features": features} | extra


def build_config_pool() -> list[dict]:
    rng = np.random.default_rng(0)
    drawn = [_draw_config(family, rng) for family, count in COUNTS.items() for _ in range(count)]
    return [*drawn, {"model": {"type": "gp", "kernel": "matern32"}, "features": {}}]


def resolve_config(config: dict, plan: TablePlan) -> dict | None:
    """Returns the nearest config in the plan's space, or None if it lacks the config's family."""
    shape = plan.dataset.shape
    for family in parse_families(plan.spec):
        if family.model["type"] == config["model"]["type"]:
            adapted = portfolio.adapt_config(config, shape)
            complete = merge_configs(family.build_default_config(shape), adapted)
            return plan.space.to_config(plan.space.find_nearest_point(complete))
    return None


def build_objective(name: str) -> tuple[TableObjective, list]:
    """Returns the objective, and the initial and pool configs (None where a family cannot run)."""
    table = DEVELOPMENT[name]
    frame = pd.read_csv(write_split_files(name)[0], dtype=str, keep_default_na=False)
    frame = frame.sample(min(len(frame), MAX_ROWS), random_state=0)
    frame.to_csv(path := RECORDS / f"{name}.csv", index=False)
    split = {"folds": 3} if len(frame) < MIN_HOLDOUT_ROWS else {"validation": 0.35}
    data = {"path": str(path), "target": table.target, "task": table.task}
    spec = {"data": data, "split": split | {"test": 0, "independent": False}}
    plan = make_plan(parse_spec(spec), "tune")
    initial_configs = [plan.space.to_config(point) for point in plan.initial_points[:2]]
    configs = [resolve_config(config, plan) for config in build_config_pool()]
    return TableObjective(plan.dataset, plan.scorer, 0), initial_configs + configs


def record_table(name: str) -> None:
    objective, configs = build_objective(name)
    rows = []
    results_by_config = {}
    dataset = objective.dataset
    y_true = dataset.rows.target[dataset.validation_rows]
    missing_result = np.full((len(y_true), len(dataset.task.classes) or 1), np.nan), np.nan, np.nan

    def run_config(config: dict) -> tuple:
        options = parse_model_options(config)
        jobs = [Job(config, fold, (options.get_budget(1),)) for fold in range(objective.folds)]
        objective.prepare(jobs[0])
        for job in jobs:  # transformers are shared among configs, so their time is excluded
            objective.transformer_cache.get_transformers(job.fold, options)
        start = time.process_time()
        outputs = [objective.run(job, JobControl()) for job in jobs]
        if failed := [output.result.note for output in outputs if output.predictions is None]:
            print_row(name, config, failed[0])
            return missing_result
        y_pred = np.concatenate([output.predictions for output in outputs]).reshape(len(y_true), -1)
        work = options.estimate_work(
            options.features.extend_shape(dataset.shape), options.likely_budget
        )
        return y_pred, (time.process_time() - start) / len(jobs), work

    for config in configs:
        if (key := json.dumps(config)) not in results_by_config:
            results_by_config[key] = run_config(config) if config else missing_result
        rows.append(results_by_config[key])
    y_pred, seconds, work = (np.array(column, np.float32) for column in zip(*rows, strict=True))
    np.savez(RECORDS / f"{name}.npz", y_true=y_true, y_pred=y_pred, seconds=seconds, work=work)
    print_row(name, len(dataset.rows), f"{np.nansum(seconds) * objective.folds:.0f} s")


if __name__ == "__main__":
    RECORDS.mkdir(parents=True, exist_ok=True)
    os.environ.update(SINGLE_THREAD_ENVIRONMENT)
    names = [name for name in DEVELOPMENT if not (RECORDS / f"{name}.npz").exists()]
    with get_context("spawn").Pool() as processes:
        processes.map(record_table, sys.argv[1:] or names, 1)
