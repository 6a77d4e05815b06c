"""Arrays, sparse matrices and mutable adjacency lists."""
