"""Carry the user's annotations, such as `workers` and `retries`, through our plain graphs.

Dask keeps them on the layers of a graph. So a plain graph made from annotated layers has one extra
entry that remembers them, and its tasks go back into those layers when it is handed to Dask.
"""

from typing import Any

from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import DataNode

Graph = dict[Any, Any]

_LAYERS = "dasksdr-annotated-layers"


def is_annotated(graph: Any) -> bool:
    layers = graph.layers.values() if isinstance(graph, HighLevelGraph) else ()
    return any(layer.annotations for layer in layers)


def remember(*graphs: Any) -> Graph:
    """The extra entry for these graphs, plain or layered; nothing if none has annotations."""
    sources = (
        graph[_LAYERS].value if isinstance(graph, dict) and _LAYERS in graph else graph
        for graph in graphs
    )
    annotated = list(filter(is_annotated, sources))
    return {_LAYERS: DataNode(_LAYERS, HighLevelGraph.merge(*annotated))} if annotated else {}


def annotated_keys(graph: Graph) -> set[Any]:
    layers = graph[_LAYERS].value.layers.values() if _LAYERS in graph else ()
    return {key for layer in layers if layer.annotations for key in layer}


def layered(graph: Graph, name: Any) -> Graph | HighLevelGraph:
    """The graph with its annotations, if it had any, and with our own tasks in the layer `name`."""
    if _LAYERS not in graph:
        return graph
    ours = dict(graph)
    source = ours.pop(_LAYERS).value
    layers = {
        label: MaterializedLayer(
            {key: ours.pop(key) for key in layer if key in ours}, layer.annotations
        )
        for label, layer in source.layers.items()
    }
    return HighLevelGraph({**layers, name: ours}, {**source.dependencies, name: set(layers)})
