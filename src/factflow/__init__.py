"""Edit facts in language models, and measure what that did to them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from factflow.errors import FactflowError
from factflow.locations import snakefile

if TYPE_CHECKING:
    from factflow.shipping.notebook import edit
    from factflow.shipping.opening import ask, load

__all__ = ["FactflowError", "ask", "edit", "load", "snakefile"]

_HOMES = {"ask": "opening", "load": "opening", "edit": "notebook"}  # these import torch, which planning must not


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'factflow' has no attribute {name!r}")
    return getattr(import_module(f"factflow.shipping.{_HOMES[name]}"), name)
