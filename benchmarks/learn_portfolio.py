"""Selects the portfolio from the records of `record_portfolio`, and cross-validates it by table.

`python -m benchmarks.learn_portfolio [write]`; `write` replaces mltune/tabular/spec/portfolio.json.

An ensemble's loss is modelled as quadratic in its weights. That is exact for squared error, and a
local approximation for log loss. Weights are fitted and scored on disjoint rows.
"""

import json
import sys
from dataclasses import dataclass

import numpy as np

from benchmarks.harness import geometric_mean, print_row
from benchmarks.record_portfolio import RECORDS, build_config_pool
from mltune.tabular.models.base import softmax
from mltune.tabular.spec.portfolio import PORTFOLIO_PATH

INITIAL_INDICES = [0, 1]  # the indices of the cheap initial configs
ROW_FOLDS = 4
ROUNDS = 16
PORTFOLIO_SIZE = 40
TABLE_FOLDS = 4
OVERHEAD = 0.3  # of any config, in units of a table's median cost
COST_POWER = 0.5  # at 1, cheap configs crowd out those that a minute can afford
BUDGETS = (5, 12, 25)


@dataclass
class TableRecord:
    """For each fold of the rows, loss = constant + linear w + w' quadratic w."""

    name: str
    task: str
    constant: np.ndarray
    linear: np.ndarray
    quadratic: np.ndarray
    costs: np.ndarray
    timings: np.ndarray  # seconds, and estimated work
    weight: float  # the order matters most where there is no time for all configs

    @classmethod
    def read(cls, path) -> TableRecord:
        saved = np.load(path)
        y_true = saved["y_true"]
        y_pred = saved["y_pred"].astype(float)
        seconds = saved["seconds"]
        absent = np.isnan(seconds)
        y_pred[absent] = y_pred[INITIAL_INDICES[1]]
        if y_pred.shape[2] == 1:
            task = "regression"
            margin = 0.25 * np.ptp(y_true)
            roots = np.clip(y_pred, y_true.min() - margin, y_true.max() + margin) - y_true[:, None]
            constant = np.zeros(len(y_true))
            linear = np.zeros(y_pred.shape[:2])
        else:
            task = "classification"
            logs = np.log(y_pred + 1e-4)
            rows = np.arange(len(y_true))
            centre = logs[np.argsort(-logs[:, rows, y_true].mean(1))[:30]].mean(0)
            probabilities = softmax(centre)
            offsets = logs - centre
            offsets -= (offsets * probabilities).sum(2, keepdims=True)
            constant = -np.log(probabilities[rows, y_true])
            linear = -offsets[:, rows, y_true]
            roots = offsets * np.sqrt(probabilities / 2)
        parts = [slice(part, None, ROW_FOLDS) for part in range(ROW_FOLDS)]
        flat = [roots[:, part].reshape(len(roots), -1) for part in parts]
        return cls(
            path.stem,
            task,
            np.array([constant[part].sum() for part in parts]),
            np.array([linear[:, part].sum(1) for part in parts]),
            np.array([matrix @ matrix.T for matrix in flat]),
            np.nan_to_num(seconds / np.nanmedian(seconds) + OVERHEAD),
            np.array([seconds, saved["work"]]),
            float(np.clip(len(y_true) / 3_000, 0.2, 1)),
        )

    def compute_log_errors(self, sets: np.ndarray) -> np.ndarray:
        """Returns the log error of the greedy ensemble of each row of `sets` (sets, members)."""
        linear = self.linear[:, sets]
        quadratic = self.quadratic[:, sets[..., None], sets[:, None]]
        train_linear = linear.sum(0) - linear
        train_quadratic = quadratic.sum(0) - quadratic
        counts = np.zeros(train_linear.shape)
        cross_terms = np.zeros(train_linear.shape)
        diagonal = np.einsum("psii->psi", train_quadratic)
        for size in range(1, ROUNDS + 1):
            chosen = (train_linear + (2 * cross_terms + diagonal) / size).argmin(2)[..., None]
            counts += chosen == np.arange(train_linear.shape[2])
            cross_terms += np.take_along_axis(train_quadratic, chosen[..., None], 2)[:, :, 0]
        weights = counts / ROUNDS
        losses = (weights * (linear + (quadratic @ weights[..., None])[..., 0])).sum((0, 2))
        losses = np.maximum(losses + self.constant.sum(), 0.5 * self.constant.sum())
        return np.log(losses) / (2 if self.task == "regression" else 1)

    def compute_relative_error(self, sequence: list[int], budget: float) -> float:
        affordable = np.array(sequence)[np.cumsum(self.costs[sequence]) <= budget]
        after, before = (
            self.compute_log_errors(np.array([s]))[0]
            for s in ([*INITIAL_INDICES, *affordable], INITIAL_INDICES)
        )
        return float(np.exp(after - before))


def select_sequence(tables: list[TableRecord]) -> list[int]:
    selected = list(INITIAL_INDICES)
    weights = [table.weight for table in tables]
    costs = np.average([table.costs for table in tables], 0, weights)
    while len(selected) < len(INITIAL_INDICES) + PORTFOLIO_SIZE:
        candidates = [index for index in np.flatnonzero(costs) if index not in selected]
        sets = np.array([[*selected, index] for index in (selected[0], *candidates)])
        errors = np.array([table.compute_log_errors(sets) for table in tables])
        # The square root keeps one table's large gain from outweighing small ones on many.
        gains = errors[:, :1] - errors[:, 1:]
        gains = np.average(np.sign(gains) * (np.sqrt(np.abs(gains) + 0.01) - 0.1), 0, weights)
        selected.append(candidates[np.argmax(gains / costs[candidates] ** COST_POWER)])
    return selected[len(INITIAL_INDICES) :]


def cross_validate(tables: list[TableRecord]) -> None:
    rng = np.random.default_rng(0)
    rows: dict[str, list] = {"regression": [], "classification": []}
    for fold in range(TABLE_FOLDS):
        sequence = select_sequence([t for i, t in enumerate(tables) if i % TABLE_FOLDS != fold])
        for table in tables[fold::TABLE_FOLDS]:
            permutations = [list(rng.permutation(len(table.costs))) for _ in range(20)]
            learned_errors = [table.compute_relative_error(sequence, budget) for budget in BUDGETS]
            random_errors = [
                geometric_mean(table.compute_relative_error(s, b) for s in permutations)
                for b in BUDGETS
            ]
            rows[table.task].append(learned_errors + random_errors)
    for task, errors in rows.items():
        print_row(f"{task}, {len(errors)} tables", *map(geometric_mean, np.array(errors).T))


def main() -> None:
    records = [TableRecord.read(path) for path in sorted(RECORDS.glob("*.npz"))]
    configs = build_config_pool()
    families = np.array([config["model"]["type"] for config in configs])
    timings = np.array([record.timings[:, len(INITIAL_INDICES) :] for record in records])
    # By sums, so that the long fits count: the short ones are mostly overhead.
    totals = {name: np.nansum(timings[..., families == name], (0, 2)) for name in families.tolist()}
    factors = {name: round(float(seconds / work), 2) for name, (seconds, work) in totals.items()}
    learned: dict = {"seconds_per_work": factors}
    print_row(
        "error over the start's",
        *(f"{method}, {b}" for method in ("learned", "random") for b in BUDGETS),
    )
    cross_validate(records)
    # One sequence for both tasks does better on held-out tables than one for each.
    learned["configs"] = [
        configs[index - len(INITIAL_INDICES)] for index in select_sequence(records)
    ]
    if sys.argv[1:] == ["write"]:
        text = json.dumps(learned).replace('{"model"', '\n{"model"')
        PORTFOLIO_PATH.write_text(text + "\n")


if __name__ == "__main__":
    main()
