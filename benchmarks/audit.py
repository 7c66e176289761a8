"""Every loader, strategy, evaluator and command, at 32 and 224 px, on two sizes of input.

Each CSV row gives our seconds and a reference's: a peer, the bare network, or the same job called
from Python. A strategy's row ends in the share of its time that libraries spend on the layers of
its networks and on matrix products. The images are synthetic JPEG files.
"""

import contextlib
import functools
import io
import itertools
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import av
import cv2
import numpy as np
import torch
from PIL import Image
from timing import run_parts, seconds
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from avalanche_ssocl import live_stream, online_benchmark, video_frames
from avalanche_ssocl.evaluation import KNNProbe, make_evaluator
from avalanche_ssocl.experiments import cli
from avalanche_ssocl.heads import solve_linear_probe
from avalanche_ssocl.learning.probe import embed_all
from avalanche_ssocl.methods import METHODS
from avalanche_ssocl.models import Encoder, save_encoder
from avalanche_ssocl.models.backbones import named_backbone
from avalanche_ssocl.models.embedder import Embedder
from avalanche_ssocl.runtime.device import autocast, resolve_precision
from avalanche_ssocl.runtime.plugging import find
from avalanche_ssocl.streams import load_data, synthetic_data

CPU = torch.device("cpu")
PRECISION = resolve_precision("auto", CPU)
SCRATCH = tempfile.TemporaryDirectory()
BACKBONE = {32: "fastnet", 224: "resnet18"}
ARITHMETIC = re.compile(r"conv|mm|linalg|batch_norm|pool|relu|threshold|clamp_min")
"""In the names of torch's operations."""
RETIME_EVERY = 4
"""Batches between timings of the bare network, so that a drift in speed reaches both sides."""


def cases(at_32, at_224):
    """Each image size with its count, and with ten times as many."""
    return [(size, n * times) for size, n in ((32, at_32), (224, at_224)) for times in (1, 10)]


def row(job, size, count, ours, reference, theirs, share=""):
    figures = f"{ours:.3f},{reference},{theirs:.3f},{ours / theirs:.2f},{share}"
    print(f"{job},{size},{count},{figures}", flush=True)


def arithmetic_share(action):
    with torch.profiler.profile() as profile:
        total = seconds(action)
    operations = [each for each in profile.key_averages() if ARITHMETIC.search(each.key)]
    return round(sum(each.self_cpu_time_total for each in operations) / 1e6 / total, 2)


@functools.cache
def folder(size, count):
    """Ten classes. For 224 px the files are 500 x 375, as many of ImageNet's are."""
    root = Path(SCRATCH.name, f"{size}-{count}")
    data = synthetic_data(count // 10, max(1, count // 50), 32)
    for split, images in (("train", data.train), ("test", data.test)):
        batch = images.read()
        for index, (x, y) in enumerate(zip(batch.x, batch.y.tolist(), strict=True)):
            pixels = cv2.resize(x.permute(1, 2, 0).numpy(), (32, 32) if size == 32 else (500, 375))
            (root / split / str(y)).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(root / split / str(y) / f"{index}.jpg"), pixels)
    return root


def drain(stream):
    for experience in stream:
        for _ in experience.image_set.batches(100):
            pass


def video(size, count):
    path, (width, height) = Path(SCRATCH.name, f"{size}-{count}.mp4"), (size * 4, size * 3)
    scene = cv2.resize(
        np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype="u1"), (width, height)
    )
    with av.open(path, "w") as container:
        track = container.add_stream("mpeg4", 30, width=width, height=height)
        for index in range(count):
            container.mux(track.encode(av.VideoFrame.from_ndarray(np.roll(scene, index, 1))))
        container.mux(track.encode())
    return path


def time_loaders(size, count):
    root = folder(size, count)
    steps = transforms.Resize(size), transforms.CenterCrop(size), transforms.PILToTensor()
    plain = transforms.Compose(steps)

    def data_loader(make):
        def read(workers):
            for _ in DataLoader(make(), 100, num_workers=workers):
                pass

        return min(seconds(functools.partial(read, workers)) for workers in (0, 2))

    def compare(job, stream, reference, theirs):
        row(job, size, count, seconds(lambda: drain(stream()), 2), reference, theirs)

    def image_folder():
        return datasets.ImageFolder(root / "train", plain)

    def benchmark(data):
        return online_benchmark(data, image_size=size).train_stream

    peer = data_loader(image_folder)
    compare("folder", lambda: benchmark(root), "DataLoader", peer)
    compare("dataset", lambda: benchmark((image_folder(), None)), "DataLoader", peer)
    frames = [cv2.imread(path) for path, _ in image_folder().samples]
    peer = seconds(lambda: torch.stack([plain(Image.fromarray(frame)) for frame in frames]), 2)
    compare("live", lambda: live_stream(frames, 100, size), "torchvision", peer)
    path = video(size, count)
    peer = seconds(lambda: [plain(frame.to_image()) for frame in av.open(path).decode()])
    compare("video", lambda: live_stream(video_frames(path), 100, size), "PyAV", peer)


def loaders():
    for case in cases(1000, 50):
        time_loaders(*case)


def encoder(size):
    return Encoder(named_backbone(BACKBONE[size], size, 0), size)


def bare_pass(network, shape, backward):
    x = torch.rand(shape).contiguous(memory_format=torch.channels_last)

    def once():
        with torch.set_grad_enabled(backward), autocast(CPU, PRECISION):
            output = network.train(backward)(x)
        if backward:
            output.sum().backward()

    return seconds(once, 3)


def bare_embedding(size, count):
    batch = 100 if size == 32 else 10
    return count / batch * bare_pass(encoder(size).backbone, (batch, 3, size, size), False)


def time_strategy(method, size, count):
    batch, model, calls = 100 if size == 32 else 10, encoder(size), Counter()
    stream = online_benchmark(folder(size, count), batch_size=batch, image_size=size).train_stream
    options = {"model": model, "train_mb_size": batch, "evaluator": make_evaluator}
    kind = find("method", method, METHODS)
    if kind.needs_labels:
        options |= {"cache": False} | ({"prefix": batch} if method == "remind" else {})
    else:
        options |= {"mem_size": 2 * batch, "rehearsals": 1}
        options |= {"n_views": 2} if method in ("ssocl", "emp-ssl") else {}
    strategy = kind(**options)
    strategy.prepare(size)
    trained = strategy.head.top if method == "remind" else model.backbone
    ours = bare = 0
    bare_seconds = functools.cache(functools.partial(bare_pass, trained, backward=True))
    for turn, experience in enumerate(stream):
        calls.clear()
        if turn % RETIME_EVERY == 0:
            bare_seconds.cache_clear()
        with trained.register_forward_pre_hook(
            lambda _, inputs: calls.update([inputs[0].shape] if trained.training else [])
        ):
            ours += seconds(functools.partial(strategy.train, experience))
        bare += sum(n * bare_seconds(shape) for shape, n in calls.items())
        bare += bare_embedding(size, batch) if kind.needs_labels else 0
    again = online_benchmark(folder(size, count), batch_size=batch, image_size=size).train_stream
    strategy.repeats = None  # It would skip images that it has just seen.
    share = arithmetic_share(lambda: strategy.train(again[:1]))
    row(method, size, count, ours, "bare network", bare, share)


def strategies():
    methods = [method for method in METHODS if method != "simsiam"]
    for method, case in itertools.product(methods, cases(100, 10)):
        time_strategy(method, *case)


def time_evaluators(size, count):
    data = load_data(folder(size, count), image_size=size)
    embed = Embedder(encoder(size), CPU, PRECISION)
    bare = bare_embedding(size, len(data.train) + len(data.test))

    def knn():
        (probe := KNNProbe(data.train)).refresh(embed)
        probe.scores(embed_all(embed, data.test).x)

    def linear():
        train = embed_all(embed, data.train)
        solve_linear_probe(train.x, train.y, 10)(embed_all(embed, data.test).x)

    for job in (knn, linear):
        row(job.__name__, size, count, seconds(job), "bare network", bare)


def evaluators():
    for case in cases(500, 50):
        time_evaluators(*case)


def time_commands(size, count):
    work = Path(SCRATCH.name, f"commands-{size}-{count}")
    save_encoder(encoder(size), work / "encoder")
    data = f"--data {folder(size, count)} --image-size {size} --out {{out}}"
    batch = 100 if size == 32 else 10
    (work / "grid.toml").write_text(
        f"[[run]]\nmethod = 'slda'\ndata = '{folder(size, count)}'\nencoder = '{work}/encoder'\n"
        "cache = 'none'\nseed = [0, 1]\n"
    )
    labelled = f"--method ridge --encoder {work}/encoder --cache none {data}"
    ssocl("run", *labelled.format(out=work / "classifier").split())
    lines = {
        "run": f"--method ssocl-fast --rehearsals 1 --batch-size {batch} {data}",
        "pretrain": f"--method supervised --epochs 1 --backbone {BACKBONE[size]} {data}",
        "eval": f"--encoder {work}/encoder --cache none {data}",
        "embed": f"--encoder {work}/encoder {data}.npz",
        "predict": f"--model {work}/classifier --data {folder(size, count)} --out {{out}}.csv",
        "sweep": f"{work}/grid.toml --out {{out}}",
        "report": f"{work}/run-shell {work}/sweep-shell --out {{out}}",
    }
    for name, line in lines.items():
        shell, python = (
            [name, *line.format(out=work / f"{name}-{end}").split()] for end in ("shell", "python")
        )
        ours = seconds(functools.partial(ssocl, *shell))
        with contextlib.redirect_stdout(io.StringIO()):
            theirs = seconds(functools.partial(cli.main, python))
        row(f"ssocl {name}", size, count, ours, "from Python", theirs)


def ssocl(*arguments):
    command = [sys.executable, "-m", "avalanche_ssocl", *arguments]
    subprocess.run(command, check=True, capture_output=True)


def commands():
    python = seconds(lambda: subprocess.run([sys.executable, "-c", ""]), 3)
    row("ssocl --help", "", "", seconds(lambda: ssocl("--help"), 3), "empty Python", python)
    for case in cases(200, 20):
        time_commands(*case)


if __name__ == "__main__":
    print("job,image_size,images,seconds,reference,reference_seconds,ratio,arithmetic")
    run_parts(__doc__, loaders, strategies, evaluators, commands)
