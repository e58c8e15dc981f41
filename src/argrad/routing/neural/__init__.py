"""The networks that build routes node by node, their files and their training. They need torch."""
