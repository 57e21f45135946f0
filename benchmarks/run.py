"""Times fitserve beside its peers and prints one Markdown table. An argument keeps the cases that match it."""

import re
import sys
import warnings
from statistics import geometric_mean

import blends
import encoders
import isolation
import matrix
import operations
import predicts
import tariff
import workflows
from cases import SHAPES
from results import COLUMNS, line

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    pattern, large = sys.argv[1] if len(sys.argv) > 1 else "", []
    print(line(COLUMNS), line(["---"] * len(COLUMNS)), sep="\n")
    for module in (matrix, blends, tariff, encoders, predicts, workflows, operations, isolation):
        for name, rows in module.ROWS.items():
            for row in rows(name) if re.search(pattern, name) else ():
                print(row, flush=True)
                large += [row.ratios["Stored"]] if name in SHAPES else []
    if large:
        print(f"\n{len(large)} shapes: geometric mean {geometric_mean(large):.2f}x, lowest {min(large):.2f}x")
