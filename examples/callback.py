"""Try five learning rates in a plain loop, and let curve fitting stop the hopeless ones."""

import logging
import warnings

from digits import Classifier, Digits
from pytorch_lightning import Trainer, seed_everything

from lightning_hpo import AssessorCallback, CurvefittingAssessor

logging.disable(logging.INFO)
warnings.filterwarnings("ignore", module="pytorch_lightning")
quiet = dict.fromkeys(
    ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
)

assessor = CurvefittingAssessor(epoch_num=20)
for lr in (3e-2, 1e-4, 1e-1, 3e-4, 2.0):
    seed_everything(0)
    callback = AssessorCallback(assessor, monitor="val_acc")
    Trainer(max_epochs=20, callbacks=[callback], **quiet).fit(Classifier(lr), Digits())
    print(f"lr={lr}: val_acc {max(callback.curve):.3f} in {len(callback.curve)} epochs")
