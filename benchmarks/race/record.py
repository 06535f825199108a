"""The race's record: a line for each validation, written by the task and seen by no search."""

import os
import time
from pathlib import Path

TIME, INDEX, VALIDATION, TEST = range(4)


def write(index, loss, test_loss):
    """Add a validation, unless it is a scout's: a run that was cut short gives no model.

    Args:
        index: How many validations this training has had before.
        loss: The validation loss.
        test_loss: Computes the test loss. Scoring needs that only for the best model so far, so
            the others get NaN, and cost nothing.
    """
    if "LIGHTNING_HPO_SCOUT" in os.environ:
        return
    path = Path(os.environ["RACE_RECORD"])
    whole_lines = path.read_text().split("\n")[:-1]
    now = time.time()  # after the reading, so that every line that was read is an earlier one
    beaten = any(float(line.split(",")[VALIDATION]) < loss for line in whole_lines)
    test = float("nan") if beaten else float(test_loss())
    with path.open("a") as file:
        file.write(f"{now},{index},{loss},{test}\n")
