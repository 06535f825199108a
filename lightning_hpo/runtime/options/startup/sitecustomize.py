"""Python runs this as it starts, in a trial whose command is not itself a Python script."""

import importlib.util
import os.path
import sys

_here = os.path.dirname(__file__)  # noqa: PTH120
sys.path[:] = [path for path in sys.path if path != _here]

if importlib.util.find_spec("lightning_hpo"):  # a shell script may run any Python
    importlib.import_module("lightning_hpo.runtime.pinning").pin_from_the_start()
    importlib.import_module("lightning_hpo.runtime.view").join_from_the_start()
    importlib.import_module("lightning_hpo.runtime.options").watch_from_the_start()

# This file has taken the place of any other of its name.
_ours = sys.modules.pop(__name__)
if importlib.util.find_spec(__name__):
    importlib.import_module(__name__)
else:
    sys.modules[__name__] = _ours
