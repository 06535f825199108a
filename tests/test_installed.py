"""Which files are the user's decides what is imported ahead, and what a checkpoint holds."""

import json

import numpy as np
import pytest

from lightning_hpo.core.installed import is_users_file


@pytest.mark.parametrize(
    ("file", "is_users"),
    [
        ("/home/ada/project/model.py", True),
        (np.__file__, False),
        (json.__file__, False),
        ("/opt/modules/torch/lib/python3.11/site-packages/torch/optim/sgd.py", False),
    ],
)
def test_packages_of_any_environment_are_not_the_users(file, is_users):
    assert is_users_file(file) == is_users
