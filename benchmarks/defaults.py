"""Each model default against its neighbours, on tables that no other benchmark uses.

Figures are geometric means over the tables of validation error and time, relative to the default.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from benchmarks.harness import geometric_mean, print_row
from benchmarks.tables import DEVELOPMENT, write_split_files
from mltune.config.document import SpecDocument
from mltune.core.cpu import limit_blas_threads
from mltune.core.jobs import VALIDATION, Job, JobControl
from mltune.tabular.models import parse_model_options
from mltune.tabular.spec.families import parse_families
from mltune.tabular.spec.plan import make_plan
from mltune.tabular.spec.sections import parse_spec
from mltune.tabular.training.objective import TableObjective

FOLDS = 2  # of five
VARIANTS = {
    "mlp": [
        "model.embedding=none",
        "model.bins=16",
        "model.activation=gelu",
        "model.dropout=0.15",
        "optimizer.averaging=0",
        "optimizer.weight_decay=0.01",
        "optimizer.type=shampoo",
    ],
    "boosting": ["model.leaves=8", "model.leaves=96", "model.column_share=1"],
    "kernel": ["model.focus=0", "model.rotate=true", "model.kernel=matern32 model.length_scale=1"],
}


@cache
def build_objective(name: str) -> TableObjective:
    table = DEVELOPMENT[name]
    data = {"path": str(write_split_files(name)[0]), "target": table.target, "task": table.task}
    plan = make_plan(parse_spec({"data": data, "split": {"test": 0, "folds": 5}}), "train")
    return TableObjective(plan.dataset, plan.scorer, 0)


def measure_variant(name: str, settings: list[str]) -> tuple[float, float]:
    objective = build_objective(name)
    values = SpecDocument.open({"data": {"target": DEVELOPMENT[name].target}}, settings).values
    (family,) = parse_families(parse_spec(values))
    config = family.add_defaults(objective.dataset.shape).tree
    jobs = [
        Job(config, fold, (parse_model_options(config).get_budget(1),)) for fold in range(FOLDS)
    ]
    with ThreadPoolExecutor(2) as threads:
        outputs = threads.map(lambda job: objective.run(job, JobControl()), jobs)
        results = [output.result for output in outputs]
    error = np.mean([result.scores[VALIDATION] for result in results])
    return error, sum(result.seconds for result in results)


def compare_variants(model: str, variants: list[str]) -> None:
    print_row(model, "error", "time", *DEVELOPMENT)
    with limit_blas_threads():
        baseline = np.array(
            [measure_variant(name, [f"model.type={model}"]) for name in DEVELOPMENT]
        )
        print_row("default", "", baseline[:, 1].sum(), *baseline[:, 0])
        for variant in variants:
            settings = [f"model.type={model}", *variant.split()]
            ratios = np.array([measure_variant(name, settings) for name in DEVELOPMENT]) / baseline
            cells = (f"{ratio:.2f}" for ratio in ratios[:, 0])
            print_row(variant, *map(geometric_mean, ratios.T), *cells)


if __name__ == "__main__":
    for name, variants in VARIANTS.items():
        compare_variants(name, variants)
