"""The networks that build routes node by node, and their training. Only this part needs torch."""
