"""Where there is no fork, a loader's workers must be sent the classes of the caller's __main__."""

import subprocess
import sys

NOTEBOOK = """
import collections, torch, lightning_hpo

Row = collections.namedtuple("Row", "value")
OFFSET = 0

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return Row(index + OFFSET)

def set_offset(worker):
    global OFFSET
    OFFSET = 100

def train(parameters):
    options = {"num_workers": 1, "worker_init_fn": set_offset, "multiprocessing_context": "spawn"}
    (batch,) = torch.utils.data.DataLoader(Rows(), batch_size=4, **options)
    return batch.value.sum() * (type(batch) is Row)

space = {"x": {"type": "category", "values": [1]}}
print(lightning_hpo.tune(train, space, gpus=-1, num_workers=1)[0]["metric_score"])
"""


def test_a_dataset_from_a_notebook():
    output = subprocess.check_output([sys.executable, "-c", NOTEBOOK], text=True)
    assert output.endswith("406.0\n")
