"""List the images most like one of them.

ssocl embed --encoder runs/mine --data photos --out photos.npz
python examples/similar_images.py photos.npz photos/cat.jpg
"""

import argparse
from pathlib import Path

import numpy as np

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("features", help="a file written by ssocl embed")
parser.add_argument("image", type=Path, help="one of the images in it")
parser.add_argument("--count", type=int, default=5)
args = parser.parse_args()

stored = np.load(args.features)
paths = [Path(path).resolve() for path in stored["paths"]]
if args.image.resolve() not in paths:
    parser.error(f"{args.image} is not in {args.features}")
query = paths.index(args.image.resolve())
features = stored["features"] / np.linalg.norm(stored["features"], axis=1, keepdims=True)
cosines = features @ features[query]
for row in [row for row in np.argsort(-cosines) if row != query][: args.count]:
    print(f"{cosines[row]:.3f}  {paths[row]}")
