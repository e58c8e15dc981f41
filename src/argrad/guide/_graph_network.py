"""The graph network of Gasse et al. (2019), in torch."""
