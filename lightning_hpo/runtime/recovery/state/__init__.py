"""Reads, compares and restores all the state that some Python objects lead to.

`capture` turns the objects into a graph of plain nodes, which can be pickled. `differences` names
what two graphs disagree on, and `restore` makes live objects agree with a saved graph.
"""

from lightning_hpo.runtime.recovery.state.matching import differences
from lightning_hpo.runtime.recovery.state.nodes import QUICK, THOROUGH, Node
from lightning_hpo.runtime.recovery.state.restoring import restore
from lightning_hpo.runtime.recovery.state.walking import Data, Graph, capture

__all__ = ["QUICK", "THOROUGH", "Data", "Graph", "Node", "capture", "differences", "restore"]
