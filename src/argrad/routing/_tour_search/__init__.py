"""The local search for tours, and the scorer that picks its candidate edges."""
