"""One run, which learns from all earlier ones: try `by_hand.py 0.1`, then `by_hand.py 0.0001`."""

import sys

from digits import Classifier, Digits
from pytorch_lightning import Trainer

from lightning_hpo import AssessorCallback

callback = AssessorCallback(monitor="val_acc", history="results/runs")
trainer = Trainer(max_epochs=20, callbacks=[callback], enable_progress_bar=False)
trainer.fit(Classifier(lr=float(sys.argv[1])), Digits())
