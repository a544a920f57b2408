"""Edit facts in language models, and measure what that did to them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from factflow.common.errors import FactflowError
from factflow.common.locations import snakefile

if TYPE_CHECKING:
    from factflow.api.in_memory import edit
    from factflow.api.stored import ask, load

__all__ = ["FactflowError", "ask", "edit", "load", "snakefile"]

_HOMES = {"ask": "stored", "load": "stored", "edit": "in_memory"}  # these import torch, which planning must not


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'factflow' has no attribute {name!r}")
    return getattr(import_module(f"factflow.api.{_HOMES[name]}"), name)
