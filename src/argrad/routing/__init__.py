"""Tours and vehicle routes: neural construction, and a search with learned candidate edges."""

from argrad.routing._design import Design
from argrad.routing._generate import generate
from argrad.routing._instances import Instances
from argrad.routing._router import SHIPPED, Router, load
from argrad.routing._train import train

__all__ = ["SHIPPED", "Design", "Instances", "Router", "generate", "load", "train"]
