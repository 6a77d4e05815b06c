"""The services, in the order in which they process a paper."""

# The default ports of `paperwake serve`. The harvester and the trainer have none.
DEFAULT_PORTS = {
    "gateway": 7701,
    "harvester": 0,
    "classifier": 7710,
    "graph-walk": 7711,
    "profiler": 7712,
    "ranker": 7713,
    "notifier": 7714,
    "portal": 7700,
    "trainer": 0,
}
SERVICE_NAMES = tuple(DEFAULT_PORTS)
READ_MODEL_SERVICES = "graph-walk", "profiler"  # each of their processes tails the whole log
SHARDED_SERVICES = (*READ_MODEL_SERVICES, "ranker")
