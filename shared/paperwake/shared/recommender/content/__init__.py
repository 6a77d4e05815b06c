"""Papers' term, concept and embedding vectors, and the features computed from them."""
