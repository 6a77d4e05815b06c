"""Format a model's weights and topic tree as text."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

_METHOD_HEADINGS = {
    "pra": "Path ranking (pra)",
    "hybrid": "hybrid: the direct weights, beside which there is one hidden layer",
}
MIN_DISPLAYED_WEIGHT = 0.005  # smaller magnitudes would print as 0.00


def format_model_weights(model: dict[str, Any]) -> Iterator[str]:
    yield f"Model {model['version']}. {model['summary']}"
    for method, heading in _METHOD_HEADINGS.items():
        yield f"\n{heading}"
        for feature in model[method]:
            if abs(feature["weight"]) >= MIN_DISPLAYED_WEIGHT:
                yield f"{feature['weight']:>7.2f}  {feature['signal']}"
                if feature["meaning"]:
                    yield f"           {feature['meaning']}"
    weights = ", ".join(f"{name} {weight:g}" for name, weight in model["relation_weights"].items())
    yield f"\nrwr-trained: {weights}"


def format_topic_tree(model: dict[str, Any]) -> Iterator[str]:
    children = defaultdict(list)
    for topic_index, topic in enumerate(model["topics"]):
        children[topic["parent"]].append(topic_index)

    def format_subtree(parent_index: int, depth: int) -> Iterator[str]:
        for topic_index in children[parent_index]:
            yield "  " * depth + model["topics"][topic_index]["label"]
            yield from format_subtree(topic_index, depth + 1)

    if children:
        yield from format_subtree(-1, 0)  # root topics have parent -1
    else:
        yield "The model has no topics yet."
