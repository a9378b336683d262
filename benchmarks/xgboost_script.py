"""An ordinary XGBoost script, for `script_wall`: boosted trees on California Housing."""

import argparse
import json

import xgboost
from housing_data import load_housing

ROUNDS = 200

training, validation = load_housing()


def train(config, report=lambda loss: None):
    class Reporter(xgboost.callback.TrainingCallback):
        def after_iteration(self, model, epoch, history):
            report(history["valid"]["rmse"][-1])
            return False

    xgboost.train(
        config | {"nthread": 1},
        xgboost.DMatrix(training[:, :8], training[:, 8], nthread=1),
        ROUNDS,
        evals=[(xgboost.DMatrix(validation[:, :8], validation[:, 8], nthread=1), "valid")],
        callbacks=[Reporter()],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for key in ("eta", "max_depth", "min_child_weight", "subsample", "colsample_bytree", "lambda"):
        parser.add_argument(f"--{key}", type=json.loads)
    train(vars(parser.parse_args()))
