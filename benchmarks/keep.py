"""Copy the results of finished runs into benchmarks/results/, without their machine's paths.

python benchmarks/keep.py RUNS NAME

Each run becomes benchmarks/results/NAME/RUN/result.json, which ``ssocl report`` reads.
"""

import argparse
import json
from pathlib import Path

RESULTS = Path(__file__).parent / "results"


def without_paths(config):
    kept = config | {"root": None, "data": Path(config["data"]).name}
    if Path(config.get("encoder") or "").is_absolute():
        kept["encoder"] = Path(config["encoder"]).name
    return kept


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("name")
    args = parser.parse_args()
    for path in sorted(args.runs.rglob("result.json")):
        result = json.loads(path.read_text())
        result["config"] = without_paths(result["config"])
        target = RESULTS / args.name / path.parent.name / "result.json"
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(json.dumps(result) + "\n")
        print(target)
