"""Validation score of 12 s of mltune against 120 s of Optuna, tuning an MLP on both cores.

Optuna runs TPE and HyperbandPruner in two processes, around PyTorch and around scikit-learn. It
gets mltune's split and scaling ready-made, and its clock starts after its imports.
"""

import json
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from benchmarks.harness import (
    MLTUNE,
    create_empty_directory,
    load_or_measure,
    print_row,
    time_process,
)
from benchmarks.tables import JUDGED, write_split_files
from mltune.tabular.preprocessing.encoder import EncodingOptions, encode_fold
from mltune.tabular.spec.plan import make_plan
from mltune.tabular.spec.sections import parse_spec

TABLE_NAMES = ["california", "adult", "optdigits"]
EPOCHS = 81
MLTUNE_SECONDS = 12
PEER_SECONDS = 120
SPACE = {
    "model": {
        "type": "mlp",
        "layers": {"int": [1, 3]},
        "width": {"log_int": [32, 256]},
        "dropout": {"uniform": [0, 0.3]},
        "l2": {"log": [1e-6, 1e-2]},
    },
    "optimizer": {
        "type": "adam",
        "learning_rate": {"log": [1e-4, 1e-1]},
        "batch_size": {"choice": [64, 256]},
        "epochs": EPOCHS,
        "schedule": "cosine",
        "patience": EPOCHS,
    },
}


def build_spec(name: str) -> dict:
    data = {"path": str(write_split_files(name)[0]), "target": JUDGED[name].target}
    return {"data": data, "split": {"test": 0, "validation": 0.2}, "final": "best"} | SPACE


def iter_torch_predictions(model, optimizer, x, y, valid, classes):
    import torch

    torch.set_num_threads(1)
    layers = []
    width = x.shape[1]
    for _ in range(model["layers"]):
        layers += [
            torch.nn.Linear(width, model["width"]),
            torch.nn.ReLU(),
            torch.nn.Dropout(model["dropout"]),
        ]
        width = model["width"]
    net = torch.nn.Sequential(*layers, torch.nn.Linear(width, classes or 1))
    adam = torch.optim.Adam(
        net.parameters(), optimizer["learning_rate"], weight_decay=model["l2"], fused=True
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, EPOCHS)
    loss = torch.nn.CrossEntropyLoss() if classes else torch.nn.MSELoss()
    x, y, valid = map(torch.from_numpy, (x, y if classes else y[:, None], valid))
    for _ in range(EPOCHS):
        net.train()
        for rows in torch.randperm(len(x)).split(optimizer["batch_size"]):
            adam.zero_grad()
            loss(net(x[rows]), y[rows]).backward()
            adam.step()
        schedule.step()
        with torch.no_grad():
            outputs = net.eval()(valid).double()
        yield (outputs.softmax(1) if classes else outputs[:, 0]).numpy()


def iter_sklearn_predictions(model, optimizer, x, y, valid, classes):
    """scikit-learn has neither dropout nor a schedule."""
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    batch = optimizer["batch_size"]
    estimator_class = MLPClassifier if classes else MLPRegressor
    hidden = [model["width"]] * model["layers"]
    net = estimator_class(
        hidden_layer_sizes=hidden,
        alpha=model["l2"] * batch,
        batch_size=batch,
        learning_rate_init=optimizer["learning_rate"],
    )
    for _ in range(EPOCHS):
        net.partial_fit(x, y, **({"classes": range(classes)} if classes else {}))
        yield net.predict_proba(valid) if classes else net.predict(valid)


def run_optuna_worker(name: str, library: str, directory: str, seed: str) -> None:
    from benchmarks.optuna_peer import optuna, suggest

    __import__({"torch": "torch._dynamo", "scikit-learn": "sklearn.neural_network"}[library])
    epochs = {"torch": iter_torch_predictions, "scikit-learn": iter_sklearn_predictions}[library]
    plan = make_plan(parse_spec(build_spec(name)), "tune")
    fold = plan.dataset.get_fold(0)
    classes = len(plan.dataset.task.classes)
    data = encode_fold(fold, EncodingOptions("robust", one_hot_levels=64))
    y = fold.train.target
    centre, scale = (0, 1) if classes else (y.mean(), y.std())
    y = y if classes else ((y - centre) / scale).astype("f")
    deadline = time.monotonic() + PEER_SECONDS
    best = [np.inf]

    def objective(trial):
        scores = []
        config = suggest(trial, SPACE)
        for y_pred in epochs(
            config["model"], config["optimizer"], data.train, y, data.validation, classes
        ):
            scores.append(float(plan.scorer.score(fold.validation.target, y_pred * scale + centre)))
            trial.report(scores[-1], len(scores))
            if time.monotonic() > deadline:
                raise optuna.TrialPruned
            best[0] = np.nanmin([best[0], scores[-1]])  # any epoch of any trial counts
            if trial.should_prune():
                raise optuna.TrialPruned
        return min(scores)

    storage = optuna.storages.JournalStorage(
        optuna.storages.journal.JournalFileBackend(f"{directory}/log")
    )
    sampler = optuna.samplers.TPESampler(seed=int(seed), multivariate=True, constant_liar=True)
    pruner = optuna.pruners.HyperbandPruner(3, EPOCHS, 3)
    study = optuna.create_study(
        storage=storage, sampler=sampler, pruner=pruner, study_name=name, load_if_exists=True
    )
    with warnings.catch_warnings(action="ignore"):
        study.optimize(objective, timeout=PEER_SECONDS, catch=[ValueError])
    print(best[0])


def measure_optuna(name: str, library: str) -> float:
    command = [
        sys.executable,
        "-m",
        "benchmarks.search_wall",
        name,
        library,
        create_empty_directory("optuna"),
    ]
    with ThreadPoolExecutor(2) as threads:
        outputs = threads.map(
            lambda seed: time_process([*command, seed], OMP_NUM_THREADS="1"), (0, 1)
        )
        return min(float(output) for _, output in outputs)


def get_peer_scores(name: str) -> list[float]:
    libraries = ("torch", "scikit-learn")
    return [
        load_or_measure(f"wall-{library}-{name}", partial(measure_optuna, name, library))
        for library in libraries
    ]


def measure_mltune(name: str, embedding: str, seed: int) -> float:
    directory = create_empty_directory("wall")
    (directory / "spec.yaml").write_text(json.dumps(build_spec(name) | {"seed": seed}))
    options = ["--time", MLTUNE_SECONDS, "--set", f"model.embedding={embedding}", "--json"]
    return json.loads(time_process([*MLTUNE, "tune", "spec.yaml", *options], directory)[1])["best"][
        "validation"
    ]


def main() -> None:
    print_row(
        "table",
        "Optuna, PyTorch",
        "Optuna, scikit-learn",
        "mltune, seed 0",
        "seed 1",
        "no embedding",
    )
    for name in TABLE_NAMES:
        scores = [measure_mltune(name, "null", seed) for seed in range(2)]
        scores.append(measure_mltune(name, "none", 0))
        print_row(name, *get_peer_scores(name), *scores)


if __name__ == "__main__":
    run_optuna_worker(*sys.argv[1:]) if sys.argv[1:] else main()
