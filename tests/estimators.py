"""Estimators that inject failures."""

import os
import signal
import time
from pathlib import Path

import numpy as np
from numpy import memmap  # noqa: F401  (a saved model must not reach it from here)


class Moody:
    def __init__(self, mood="fine"):
        self.mood = mood

    def fit(self, x, y):
        Path(f"pid-{os.getpid()}").touch()
        print("unrelated text on standard output")
        if self.mood == "raises":
            raise ValueError("not today")
        if self.mood == "hangs":
            time.sleep(600)
        if self.mood == "crashes":
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        if self.mood == "unsavable":
            self.helper = os.getcwd
        self.mean = np.nan if self.mood == "nan" else float(np.mean(y))
        return self

    def predict(self, x):
        return np.full(len(x), self.mean)


class NoEstimator:
    def __init__(self):
        Path("called").touch()


class Mean:
    """Predicts the mean. `held` is an arbitrary object that is serialized with it."""

    def __init__(self, held=None):
        self.held = held

    def fit(self, x, y):
        self.mean = float(np.mean(y))
        self.columns = list(getattr(x, "columns", []))
        return self

    def predict(self, x):
        return np.full(len(x), self.mean)


class Log:
    def __init__(self, path):
        Path(path).write_text("")
        self.path = path


class Reopening(Log):
    def __setstate__(self, state):
        self.__init__(state["path"])


class Temporary:
    def __del__(self):
        Path(self.path).unlink()
