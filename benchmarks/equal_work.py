"""End-to-end time against GridSearchCV on the same grid of networks, and start-up times."""

import compileall
import json
import sys
import warnings

from benchmarks.harness import (
    DATA,
    MLTUNE,
    ROOT,
    SCRATCH,
    create_empty_directory,
    print_row,
    time_process,
)

TABLE = DATA / "tables/california_housing.csv.gz"
WIDTHS = [32, 64, 128]
RATES = [3e-4, 1e-3, 3e-3, 1e-2]
REPEATS = 2
SPEC = {
    "data": {"path": str(TABLE), "target": "MedHouseVal"},
    "model": {"type": "mlp", "layers": 2, "width": {"choice": WIDTHS}, "embedding": "none"},
    "optimizer": {
        "type": "adam",
        "learning_rate": {"choice": RATES},
        "batch_size": 64,
        "epochs": 40,
    },
    "search": {"strategy": "grid"},
    "final": "best",
}


def run_grid_search_cv(directory: str) -> None:
    import numpy as np
    from sklearn.model_selection import GridSearchCV, PredefinedSplit
    from sklearn.neural_network import MLPRegressor

    rows = np.load(f"{directory}/rows.npz")
    network = MLPRegressor(batch_size=64, max_iter=40, n_iter_no_change=40, alpha=0, random_state=0)
    grid = {"hidden_layer_sizes": [(width, width) for width in WIDTHS], "learning_rate_init": RATES}
    scoring = "neg_root_mean_squared_error"
    split = PredefinedSplit(rows["fold"])
    search = GridSearchCV(network, grid, scoring=scoring, n_jobs=2, refit=False, cv=split)
    with warnings.catch_warnings(action="ignore"):
        print(-search.fit(rows["x"], rows["y"]).best_score_ * rows["scale"])


def save_rows(directory) -> None:
    """Saves mltune's split and scaling for the peer, whose time then excludes preprocessing."""
    import numpy as np

    from mltune.tabular.preprocessing.encoder import EncodingOptions, encode_fold
    from mltune.tabular.spec.plan import make_plan
    from mltune.tabular.spec.sections import parse_spec

    fold = make_plan(parse_spec(SPEC), "tune").dataset.get_fold(0)
    data = encode_fold(fold, EncodingOptions("robust"))
    y = np.append(fold.train.target, fold.validation.target)
    fold_indices = np.repeat([-1, 0], [len(fold.train), len(fold.validation)])
    scaled = ((y - y.mean()) / y.std()).astype("f")
    np.savez(
        directory / "rows.npz",
        x=np.vstack([data.train, data.validation]),
        y=scaled,
        scale=y.std(),
        fold=fold_indices,
    )


def main() -> None:
    directory = create_empty_directory("equal_work")
    (directory / "grid.yaml").write_text(json.dumps(SPEC))
    save_rows(directory)
    compileall.compile_dir(ROOT / "mltune", quiet=1)  # as pip does, and has done for the peer

    def time_new_run(*argv, **env):
        return time_process(
            [*MLTUNE, *argv, "--json", "--out", create_empty_directory("run")], directory, **env
        )

    small_arguments = ["train", "--data", DATA / "tables/penguins.csv", "--target", "species"]
    (cache := create_empty_directory("cache")).chmod(0o700)
    cold_seconds = time_new_run(*small_arguments, MLTUNE_CACHE=str(cache))[0]
    time_new_run(*small_arguments)
    rounds = [
        (
            time_process([sys.executable, "-m", "benchmarks.equal_work", directory]),
            time_new_run("tune", "grid.yaml", "--workers", 2),
            time_new_run("tune", "grid.yaml", "--workers", 1),
        )
        for _ in range(REPEATS)
    ]
    peer, two_workers, one_worker = map(min, zip(*rounds, strict=True))
    print_row("GridSearchCV, n_jobs=2", peer[0], f"RMSE {float(peer[1]):.4f}")
    print_row(
        "mltune, two workers",
        two_workers[0],
        f"RMSE {json.loads(two_workers[1])['best']['validation']:.4f}",
        peer[0] / two_workers[0],
    )
    print_row(
        "mltune, one worker",
        one_worker[0],
        "two workers against one",
        one_worker[0] / two_workers[0],
    )
    longer_arguments = ["tune", "grid.yaml", "--set", "optimizer.epochs=160", "--workers"]
    one_worker, two_workers = (time_new_run(*longer_arguments, count)[0] for count in (1, 2))
    print_row("at 160 epochs: one worker, two", one_worker, two_workers, one_worker / two_workers)
    print_row("--help", min(time_process([*MLTUNE, "--help"])[0] for _ in range(5)))
    print_row("small train, warm", min(time_new_run(*small_arguments)[0] for _ in range(5)))
    example_arguments = ["train", ROOT / "experiments/rate_right.yaml"]
    print_row(
        "train rate_right.yaml, warm", min(time_new_run(*example_arguments)[0] for _ in range(5))
    )
    print_row("small train, the very first time", cold_seconds)
    (cache := create_empty_directory("cache")).chmod(0o700)
    portfolio_arguments = ["tune", "--data", TABLE, "--target", "MedHouseVal", "--time", "10s"]
    for state, env in (("cold", {"MLTUNE_CACHE": str(cache)}), ("warm", {})):
        seconds = time_new_run(*portfolio_arguments, **env)[0]
        evaluate = [*MLTUNE, "evaluate", SCRATCH / "work/run", "--json", "--reuse-test"]
        test = json.loads(time_process(evaluate, directory)[1])["test"]
        print_row(f"tune --time 10s, {state}", seconds, f"test RMSE {test['value']:.4f}")


if __name__ == "__main__":
    run_grid_search_cv(sys.argv[1]) if sys.argv[1:] else main()
