"""Counts the work that a CUDA trace puts on the GPU directly, from `hrr dump --json`."""

import json
import re
from collections import Counter
from collections.abc import Iterable

KINDS = {
    "kernels": ("cuLaunchKernel", "cuLaunchCooperativeKernel"),
    "copies": ("cuMemcpy",),
    "fills": ("cuMemset",),
    "graph_launches": ("cuGraphLaunch",),
}
# Most calls are queries, which are not worth parsing.
RELEVANT = re.compile(
    r'"function":"cu(Launch|Memcpy|Memset|GraphLaunch|EventRecord|Stream(Wait|Begin|End))'
)


def count(dump: Iterable[str]) -> Counter[str]:
    """A call on a stream that is being captured only adds a node to a graph, so it is left out."""
    counts = Counter(dict.fromkeys(KINDS, 0))
    # The streams and events that are part of a capture, each with the stream that began it.
    origins: dict[str, str] = {}
    for line in filter(RELEVANT.search, dump):
        call = json.loads(line.rstrip(",\n"))
        function, args = call["function"], call["args"]
        stream = args.get("config", args).get("stream")
        if call["status"] != 0:
            continue
        if function.startswith("cuStreamBeginCapture"):
            origins[stream] = stream
        elif function.startswith("cuStreamEndCapture"):
            origins = {key: first for key, first in origins.items() if first != stream}
        elif function.startswith("cuStreamWaitEvent"):
            if args["event"] in origins:
                origins[stream] = origins[args["event"]]
        elif function.startswith("cuEventRecord"):
            if stream in origins:
                origins[args["event"]] = origins[stream]
        elif stream not in origins:
            counts.update(kind for kind in KINDS if function.startswith(KINDS[kind]))
    return counts
