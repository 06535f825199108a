"""What a trial runs: a config for LightningCLI, a function, or a script.

The coordinator holds these too, so they import torch only within the methods that a trial calls.
"""

from lightning_hpo.runtime.programs.base import Program
from lightning_hpo.runtime.programs.config import ConfigProgram
from lightning_hpo.runtime.programs.function import FunctionProgram
from lightning_hpo.runtime.programs.script import ScriptProgram

__all__ = ["ConfigProgram", "FunctionProgram", "Program", "ScriptProgram"]
