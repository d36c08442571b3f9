"""`python -m tests.pyfr.partition MESH 1:4` does `pyfr partition add` without METIS."""

import sys

import numpy as np
import pyfr.__main__
from pyfr.partitioners import BasePartitioner


class InOrder(BasePartitioner):
    """Cuts the list of elements into runs, with lengths in the ratio of the weights."""

    name, has_part_weights, dflt_opts = "in-order", True, ()

    def _partition_graph(self, graph, partwts):
        count = len(graph.vwts)
        ends = np.cumsum(partwts) * count / sum(partwts)
        return np.searchsorted(ends, np.arange(count), side="right").astype(np.int32)


if __name__ == "__main__":
    sys.argv[1:1] = ["partition", "add", "-p", InOrder.name]
    pyfr.__main__.main()
