"""A Griffe extension. Google style heads a doctest `Example:`, and Griffe wants `Examples:`."""

import re

import griffe


class Examples(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)
