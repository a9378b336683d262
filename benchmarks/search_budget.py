"""Units of real training that a search needs to reach each peer's result.

Every trial trains one of mltune's own models, for 27 epochs or 27 x 4 trees. A peer's result is the
median, over seeds, of its best last-unit score after the units of 30 full trainings; it counts from
the unit at which it got there. `python -m benchmarks.search_budget [development | held-aside]`
"""

import sys
from functools import cache, partial

import numpy as np

import mltune
from benchmarks.harness import geometric_mean, get_process_pool, load_or_measure, print_row
from benchmarks.tables import TABLES
from mltune.tabular.models import parse_model_options
from mltune.tabular.models.base import FitContext
from mltune.tabular.models.boosting_binning import bin_fold
from mltune.tabular.spec.plan import make_plan
from mltune.tabular.spec.sections import parse_spec

SEED_COUNT = 10
FULL_UNITS = 27
TOTAL_UNITS = 30 * FULL_UNITS
MAX_ROWS = 1_500
TREES_PER_UNIT = 4
SPACES = {
    "mlp": {
        "learning_rate": {"log": [1e-4, 0.1]},
        "weight_decay": {"log": [1e-3, 10]},
        "batch_size": {"log_int": [16, 256]},
        "width": {"log_int": [8, 96]},
        "layers": {"int": [1, 3]},
        "dropout": {"uniform": [0, 0.5]},
    },
    "boosting": {
        "learning_rate": {"log": [0.005, 0.5]},
        "leaves": {"log_int": [2, 48]},
        "min_leaf_rows": {"log_int": [2, 200]},
        "column_share": {"uniform": [0.1, 1]},
        "row_share": {"uniform": [0.3, 1]},
        "l2": {"log": [0.01, 100]},
    },
}
DEVELOPMENT = [("california", "mlp"), ("magic", "mlp"), ("computers", "mlp"), ("hpc", "mlp")]
DEVELOPMENT += [("phoneme", "boosting"), ("wine", "boosting")]
HELD_ASIDE = [("churn", "mlp"), ("concrete", "mlp"), ("diamonds", "boosting")]
# A script that is given its `{budget}` is judged only at rungs.
VARIANTS = {"each unit": {}, "at rungs": {"rungs": 3}, "halving": {"strategy": "bayes_halving"}}
PRUNERS = {
    "hyperband": lambda pruners: pruners.HyperbandPruner(1, FULL_UNITS, 3),
    "median": lambda pruners: pruners.MedianPruner(),
    "halving": lambda pruners: pruners.SuccessiveHalvingPruner(1, 3),
}


class StopSearch(BaseException):
    """Ends a search from inside its objective."""


@cache
def build_context(name: str) -> FitContext:
    table = TABLES[name]
    frame = table.read()
    spec = {"data": {"target": table.target, "task": table.task}}
    spec["split"] = {"test": 0, "validation": 0.35, "independent": True}
    frame = frame.sample(min(MAX_ROWS, len(frame)), random_state=0)
    plan = make_plan(parse_spec(spec), "train", frame)
    return FitContext(plan.dataset.get_fold(0), plan.scorer)


def iter_scores(name: str, family: str, config: dict):
    """Validation scores, unit by unit. A network trains only as far as it is read."""
    context = build_context(name)
    if family == "boosting":
        from mltune.core.libraries import import_lightgbm

        options = parse_model_options({"model": {"type": family, "bins": 63} | config})
        binned = context.fold.get_cached(
            "bins", lambda: bin_fold(options, context.scorer.task, context)
        )
        metric = {"metric": "binary_logloss" if context.scorer.task.classes else "rmse"}
        booster = import_lightgbm().Booster(
            options.build_parameters(context.scorer.task) | metric, binned.datasets[0]
        )
        booster.add_valid(binned.datasets[1], "validation")
        while True:
            for _ in range(TREES_PER_UNIT):
                booster.update()
            yield booster.eval_valid()[0][2]
    keys = ("learning_rate", "weight_decay", "batch_size")
    optimizer = {key: config[key] for key in keys} | {
        "epochs": FULL_UNITS,
        "patience": 0,
        "averaging": 0,
    }
    loss = "cross_entropy" if context.scorer.task.classes else "squared"
    model = {key: value for key, value in config.items() if key not in keys}
    model |= {"type": family, "loss": loss, "embedding": "none"}
    network = parse_model_options({"model": model, "optimizer": optimizer}).build(
        context.scorer.task, 0
    )
    for epoch in range(1, FULL_UNITS + 1):
        yield network.advance(context, epoch).curve[-1][2]


def measure_progress(
    tool: str, task: tuple[str, str], seed: int, target: float = -np.inf
) -> list[float]:
    """The best fully trained score after each unit. The search stops at `target`."""
    best = [np.inf]

    def train(config):
        for unit, score in enumerate(iter_scores(*task, config), 1):
            best.append(np.fmin(best[-1], score) if unit == FULL_UNITS else best[-1])
            if len(best) > TOTAL_UNITS or best[-1] <= target:
                raise StopSearch
            yield score

    try:
        if tool not in PRUNERS:
            keys = VARIANTS.get(tool, {"strategy": tool})
            mltune.minimize(
                train, SPACES[task[1]], trials=10**6, seed=seed, budget=FULL_UNITS, **keys
            )
        run_optuna(tool, train, SPACES[task[1]], seed)
    except StopSearch:
        return np.pad(best, (0, TOTAL_UNITS + 1 - len(best)), "edge").tolist()


def run_optuna(pruner: str, train, space: dict, seed: int) -> None:
    from benchmarks.optuna_peer import SAMPLERS, optuna, suggest

    def objective(trial):
        for unit, score in zip(
            range(1, FULL_UNITS + 1), train(suggest(trial, space)), strict=False
        ):
            trial.report(score, unit)
            if unit < FULL_UNITS and (np.isnan(score) or trial.should_prune()):
                raise optuna.TrialPruned
        return score

    keys = {"sampler": SAMPLERS["tpe"](seed), "pruner": PRUNERS[pruner](optuna.pruners)}
    optuna.create_study(study_name=str(seed), **keys).optimize(objective)


def measure_median_progress(
    tool: str, task: tuple[str, str], target: float = -np.inf
) -> list[float]:
    runs = get_process_pool().map(
        partial(measure_progress, tool, task, target=target), range(SEED_COUNT)
    )
    return np.median(list(runs), 0).tolist()


def get_peer_progress(peer: str, task: tuple[str, str]) -> list[float]:
    return load_or_measure(
        f"live-{peer}-{'-'.join(task)}", partial(measure_median_progress, peer, task)
    )


def count_units_to_target(target: float, scores: list[float]) -> int:
    """Twice `TOTAL_UNITS` if `scores` never reach `target`."""
    return next((units for units, score in enumerate(scores) if score <= target), 2 * TOTAL_UNITS)


def main(part: str = "all") -> None:
    tasks = {"all": DEVELOPMENT + HELD_ASIDE, "development": DEVELOPMENT, "held-aside": HELD_ASIDE}
    peers = ["random", *PRUNERS]
    ratios = []
    print_row("peer's units / mltune's", *(f"{peer}: {', '.join(VARIANTS)}" for peer in peers))
    for task in tasks[part]:
        peer_curves = [get_peer_progress(peer, task) for peer in peers]
        mltune_curves = [
            measure_median_progress(variant, task, min(peer[-1] for peer in peer_curves))
            for variant in VARIANTS
        ]
        units = np.array(
            [
                [count_units_to_target(peer[-1], curve) for curve in (peer, *mltune_curves)]
                for peer in peer_curves
            ]
        )
        ratios.append(units[:, :1] / units[:, 1:])
        print_row(" ".join(task), *("{} / {}, {}, {}".format(*row) for row in units))
    for label, rows in (("all", ratios), ("held aside", ratios[len(DEVELOPMENT) :])):
        for index, name in enumerate(VARIANTS if rows else ()):
            print_row(f"{label}, {name}", *map(geometric_mean, np.array(rows)[:, :, index].T))


if __name__ == "__main__":
    main(*sys.argv[1:])
