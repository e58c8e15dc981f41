"""Selection, sorting and projection onto the permutahedron."""
