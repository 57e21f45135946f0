"""The fit with no options beside AutoGluon's default preset, in turns on the same cores: FOLDER [PATTERN].

The folder has NAME.train.csv.gz and NAME.test.csv.gz for each table, and tables.json, which maps each name to its
"target" and its "metric", rmse or log_loss.
"""

import json
import re
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean

from harness import clocked, service
from results import line

HERE = Path(__file__).parent
AUTOGLUON = HERE.parent / ".venv/autogluon/bin/python"


def autogluon(folder, name, table, output):
    command = [AUTOGLUON, HERE / "autogluon_fit.py", folder, name, table["target"], table["metric"], output]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1])


def ours(running, folder, name, table):
    train, test = (
        {"content": (folder / f"{name}.{part}.csv.gz").read_bytes(), "headers": {"Content-Type": "text/csv"}}
        for part in ("train", "test")
    )
    task = "regression" if table["metric"] == "rmse" else "classification"
    fields = {"target": table["target"], "task": task, "wait": 1800}
    seconds, _ = clocked(lambda: running.post("/v1/models/table/fit", params=fields, **train))
    return {"seconds": seconds, "loss": running.post("/v1/models/table/score", **test)["metrics"][table["metric"]]}


if __name__ == "__main__":
    folder, pattern, found = Path(sys.argv[1]), "".join(sys.argv[2:]), []
    print(line(["Table", "Loss", "Over AutoGluon's", "Seconds", "AutoGluon's"]), line(["---"] * 5), sep="\n")
    with service() as running:
        for name, table in json.loads((folder / "tables.json").read_text()).items():
            if re.search(pattern, name):
                own, peer = ours(running, folder, name, table), autogluon(folder, name, table, running.folder / name)
                found.append((ratio := own["loss"] / peer["loss"], own["seconds"], peer["seconds"]))
                cells = f"{own['loss']:.4g}", f"{ratio:.3f}", f"{own['seconds']:.1f}", f"{peer['seconds']:.1f}"
                print(line([name, *cells]), flush=True)
    ratios, own_seconds, peer_seconds = zip(*found, strict=True)
    print(line(["All", "", f"{geometric_mean(ratios):.3f}", f"{sum(own_seconds):.0f}", f"{sum(peer_seconds):.0f}"]))
    print(f"\nAutoGluon's last models: {', '.join(peer['models'])}")
