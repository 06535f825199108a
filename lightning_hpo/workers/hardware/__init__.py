"""The machine's cores, memory and GPUs, and how trials share them. Nothing here imports torch."""

from lightning_hpo.workers.hardware.host import Host
from lightning_hpo.workers.hardware.packer import Packer
from lightning_hpo.workers.hardware.request import DeviceRequest, Gpus, parse_gpus

__all__ = ["DeviceRequest", "Gpus", "Host", "Packer", "parse_gpus"]
