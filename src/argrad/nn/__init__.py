"""Layers and losses as modules of torch."""

from typing import TYPE_CHECKING

from argrad._runtime.lazy import on_first_use

if TYPE_CHECKING:
    from argrad.nn._module import Module
else:
    __getattr__, __dir__ = on_first_use(__name__)

__all__ = ["Module"]
