"""Times fitserve beside its peers and prints a Markdown table. An argument keeps the cases that match it."""

import re
import sys
import warnings

import fits
import networks
import operations
import predicts
import workflows

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    pattern = sys.argv[1] if len(sys.argv) > 1 else ""
    print("| Case | fitserve | Fastest peer | Ratio | Notes |\n| --- | --- | --- | --- | --- |")
    for module in (fits, predicts, networks, workflows, operations):
        for name, run in module.CASES.items():
            if re.search(pattern, name):
                result = run()
                ratio = "" if result.ratio is None else f"{result.ratio:.1f}x"
                print(f"| {name} | {result.ours} | {result.peer} | {ratio} | {result.notes} |", flush=True)
