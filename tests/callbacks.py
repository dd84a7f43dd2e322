"""scikit-learn's callbacks, in a form that suits each version that we allow."""

import inspect

from sklearn.callback import FitCallback, ScoringMonitor

#: From version 1.10 on, a callback is given only the metadata that is routed to it.
IS_ROUTED = "scoring_train" in inspect.signature(ScoringMonitor).parameters


class Calling(FitCallback):
    """Calls `ended(name, fitted_estimator)` after each task, and stops if that returns True."""

    def __init__(self, ended):
        self._ended = ended

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        return self._ended(context.task_name, fitted_estimator)


def monitor(scoring):
    return ScoringMonitor(**{"scoring_train" if IS_ROUTED else "scoring": scoring})
