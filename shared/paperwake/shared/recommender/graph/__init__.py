"""The heterogeneous graph, and the features that random walks compute on it."""
