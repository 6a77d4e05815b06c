"""The ranking methods, by the service that computes them."""

HYBRID_METHOD = "hybrid"
TEXT_METHODS = ("concept-tree", "concept-vector", "tfidf")
GRAPH_METHODS = ("pra", "rwr", "rwr-trained", "content", "community")
RANKING_METHODS = (HYBRID_METHOD, *TEXT_METHODS, *GRAPH_METHODS)
