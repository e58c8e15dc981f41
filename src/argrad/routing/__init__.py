"""Tours and vehicle routes: neural construction, and a search with learned candidate edges."""

from argrad.routing._instances import Instances

__all__ = ["Instances"]
