"""How far a classifier's confidence and novelty, and the label-free scores, can be trusted.

DATA=FOLDER python benchmarks/camera.py --only confidence > benchmarks/results/confidence.csv
DATA=FOLDER python benchmarks/camera.py --only tracking > benchmarks/results/tracking.csv
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from timing import run_parts

import avalanche_ssocl as ssocl
from avalanche_ssocl.data import load_data
from avalanche_ssocl.data.embedding import embed_all
from avalanche_ssocl.data.orders import class_order
from avalanche_ssocl.evaluation import OnlineAccuracy, make_evaluator
from avalanche_ssocl.learning.unlabelled import EvenSample, unlabelled_scores
from avalanche_ssocl.models.embedder import Embedder

DATASETS = ("gtsrb", "fashion-mnist", "miniplaces20", "imagenette", "coil100")
RESNET = "timm/resnet18.a1_in1k"
TEST_IMAGES = 1000


def open_data(name, size):
    return load_data(Path(os.environ["DATA"], name), image_size=size)


def one_fold(method, data, unseen, features, labels):
    """Accuracy and calibration error on the other classes, and the AUROC for ``unseen`` ones."""
    known = [label for label in range(len(data.classes)) if label not in unseen]
    with TemporaryDirectory() as out:
        result = ssocl.run(method, data.only(known), out, encoder=RESNET, image_size=96)
        novelty = ssocl.load_classifier(out).decide(features).novelty
    auroc = 100 * roc_auc_score(np.isin(labels, unseen), novelty)
    return result["top1"], result["calibration_error"], auroc


def confidence():
    """Twenty labels a class, on a ResNet-18 at 96 px. Each fifth of the classes stays unseen."""
    print("data,method,top1,calibration_error,novelty_auroc,least_novelty_auroc")
    embed = Embedder(ssocl.load_encoder(RESNET, image_size=96), torch.device("cpu"))
    for name in DATASETS:
        data = open_data(name, 96).limit(20, TEST_IMAGES)
        test = embed_all(embed, data.test)
        fifths = np.array_split(class_order(len(data.classes), seed=0), 5)
        for method in ("ridge", "slda"):
            folds = np.array([one_fold(method, data, fifth, test.x, test.y) for fifth in fifths])
            scores = *folds.mean(axis=0), folds[:, -1].min()
            print(name, method, *(f"{score:.1f}" for score in scores), sep=",", flush=True)


def starts():
    """A new network, a public encoder, and that encoder trained as hard as a new one."""
    yield "new", {"backbone": "fastnet-small", "image_size": 32}
    yield "adapted", {"model": ssocl.load_encoder(RESNET, image_size=64)}
    too_hard = {"gentle": False, "lr": 0.03, "readout": False}
    yield "overtrained", {"model": ssocl.load_encoder(RESNET, image_size=64), **too_hard}


def measure(strategy, benchmark, frames):
    top1 = 100 * strategy.eval(benchmark.test_stream)["Top1/eval_phase/test_stream"]
    return round(top1, 1), *unlabelled_scores(strategy.embed, frames)[0].values()


def tracking():
    """k-NN beside the label-free scores, before and after a stream of about 1,500 images."""
    scores = ("top1", "view_match", "effective_rank")
    print("data,start", *(f"{score}_before" for score in scores), *scores, sep=",")
    for name in DATASETS:
        for start, options in starts():
            data = open_data(name, options.get("image_size", 64))
            data = data.limit(1500 // len(data.classes), TEST_IMAGES)
            benchmark = ssocl.online_benchmark(data)
            evaluator = make_evaluator(OnlineAccuracy())
            strategy = ssocl.FastSSOCLStrategy(
                knn_bank=data.train, evaluator=evaluator, seed=0, **options
            )
            sample = EvenSample(strategy.encoder.size, strategy.encoder.framing)
            sample.offer(benchmark.train_stream.image_set)
            before = measure(strategy, benchmark, sample.frames)
            strategy.train(benchmark.train_stream)
            after = measure(strategy, benchmark, sample.frames)
            print(name, start, *before, *after, sep=",", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, confidence, tracking)
