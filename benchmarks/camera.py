"""How far a classifier's confidence and novelty, and the label-free scores, can be trusted.

DATA=FOLDER python benchmarks/camera.py --only confidence > benchmarks/results/confidence.csv
DATA=FOLDER python benchmarks/camera.py --only tracking > benchmarks/results/tracking.csv
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from sklearn.metrics import roc_auc_score
from timing import run_parts

import avalanche_ssocl as ssocl
from avalanche_ssocl.data import load_data
from avalanche_ssocl.data.orders import class_order
from avalanche_ssocl.evaluation import OnlineAccuracy, make_evaluator
from avalanche_ssocl.learning.unlabelled import EvenSample, unlabelled_scores

DATASETS = ("gtsrb", "fashion-mnist", "miniplaces20", "imagenette", "coil100")
RESNET = "timm/resnet18.a1_in1k"
TEST_IMAGES = 1000


def open_data(name, size):
    return load_data(Path(os.environ["DATA"], name), image_size=size)


def confidence():
    """Twenty labels a class, on a frozen ResNet-18 at 96 px. A fifth of the classes stay unseen."""
    print("data,method,top1,calibration_error,novelty_auroc")
    for name in DATASETS:
        data = open_data(name, 96).limit(20, TEST_IMAGES)
        known = class_order(len(data.classes), seed=0)[len(data.classes) // 5 :]
        test = data.test.read()
        unseen = ~torch.isin(test.y, torch.tensor(known))
        for method in ("ridge", "slda"):
            with TemporaryDirectory() as out:
                result = ssocl.run(method, data.only(known), out, encoder=RESNET, image_size=96)
                classifier = ssocl.load_classifier(out)
            novelty = torch.cat([classifier(x).novelty for x in test.x.split(100)])
            scores = (
                result["top1"],
                result["calibration_error"],
                100 * roc_auc_score(unseen, novelty),
            )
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
