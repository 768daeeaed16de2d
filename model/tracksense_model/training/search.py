"""A hyperparameter search with Optuna, which resumes from its study file."""

from collections.abc import Callable
from json import JSONDecodeError
from pathlib import Path

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from tracksense.errors import UserError


def search(
    objective: Callable[[optuna.Trial], float], *, trials: int, study_file: Path, study_name: str
) -> FrozenTrial:
    """Run trials until the study has `trials` completed ones; return the one with the lowest `objective`.

    `study_name` should change with the data, so that errors on other data are never compared.
    """
    optuna.logging.set_verbosity(optuna.logging.ERROR)  # it would log a traceback even for Ctrl-C
    try:
        storage = JournalStorage(JournalFileBackend(str(study_file)))
        study = optuna.create_study(storage=storage, study_name=study_name, load_if_exists=True)
        study.sampler = optuna.samplers.TPESampler(seed=len(study.trials))  # avoids repeats on resuming
        completed_count = len(study.get_trials(states=[TrialState.COMPLETE]))
        study.optimize(objective, n_trials=max(0, trials - completed_count))
    except JSONDecodeError as error:  # a truncated last line fails only once another follows it
        raise UserError(
            f"{study_file}: damaged, or not an Optuna study file; delete it to restart the search"
        ) from error
    return study.best_trial
