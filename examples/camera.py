"""From two days of unlabelled frames and five labels a class to predictions and an exported model.

python examples/camera.py FOLDER [--encoder NAME] [--size 96] [--every 1]

FOLDER has train/CLASS/ and test/CLASS/. The last line compares the result with the frozen encoder
and scikit-learn's logistic regression, on the same labels.
"""

import argparse
import csv
import random
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

import avalanche_ssocl as ssocl

CLIP = 30
"""The camera sees so many consecutive frames of one thing, and then turns to another."""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--encoder", default="timm/resnet18.a1_in1k")
parser.add_argument("--size", type=int, default=96)
parser.add_argument("--every", type=int, default=1, help="use one frame in so many")
parser.add_argument("--out", type=Path, default=Path("runs/camera"))
args = parser.parse_args()
out, test = args.out, args.folder / "test"


def sheet(name, paths, labelled):
    """Write a CSV file that lists some images. An image's label is the name of its folder."""
    out.mkdir(parents=True, exist_ok=True)
    with (out / name).open("w", newline="", encoding="utf-8") as file:
        rows = [(path.resolve(), path.parent.name if labelled else "") for path in paths]
        csv.writer(file).writerows([("path", "label"), *rows])
    return out / name


def classes_of(paths):
    return np.array([Path(path).parent.name for path in paths])


# Stand in for a camera, and for somebody who labels five of its frames for each class.
random.seed(0)
by_class = [sorted(folder.iterdir()) for folder in sorted(args.folder.glob("train/*"))]
clips = [files[i : i + CLIP : args.every] for files in by_class for i in range(0, len(files), CLIP)]
frames = [path for clip in random.sample(clips, len(clips)) for path in clip]
labelled = [path for files in by_class for path in random.sample(files, 5)]
monday = sheet("monday.csv", frames[: len(frames) // 2], labelled=False)
tuesday = sheet("tuesday.csv", frames[len(frames) // 2 :], labelled=False)
labels = sheet("labels.csv", labelled[:-5], labelled=True)
one_more = sheet("one-more-class.csv", labelled[-5:], labelled=True)

ssocl.run("ssocl-fast", monday, out / "monday", encoder=args.encoder, image_size=args.size)
ssocl.run(None, tuesday, out / "tuesday", continue_from=out / "monday")
ssocl.run("ridge", labels, out / "labels", encoder=out / "tuesday")
ssocl.run(None, one_more, out / "classifier", continue_from=out / "labels")
rows = ssocl.predict(out / "classifier", test, out / "predictions.csv")["rows"]
ssocl.export(out / "classifier", out / "classifier.pt2")
ours = np.mean(classes_of(row["path"] for row in rows) == [row["label"] for row in rows])

every_label = sheet("every-label.csv", labelled, labelled=True)
known = ssocl.embed(args.encoder, every_label, out / "labelled.npz", image_size=args.size)
tested = ssocl.embed(args.encoder, test, out / "test.npz", image_size=args.size)
regression = LogisticRegression(max_iter=1000).fit(known["features"], classes_of(known["paths"]))
theirs = regression.score(tested["features"], classes_of(tested["paths"]))
print(f"accuracy: {ours:.1%}; frozen encoder with logistic regression: {theirs:.1%}")
