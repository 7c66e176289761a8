"""Time per update and peak memory at the paper's settings: the plain baseline, then ours.

Each runs in a process of its own, on a full buffer, after one update of warm-up. Eviction is
included at its share of one in three updates.
"""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import torch
import torch.nn.functional as F
from plain_baseline import PlainSSOCL
from timing import describe_machine, seconds

from avalanche_ssocl import SSOCLStrategy, live_stream
from avalanche_ssocl.runtime.record import peak_memory_mb
from avalanche_ssocl.streams import synthetic_data


def stream_images(args):
    return synthetic_data(200, 1, args.size).train.read().x[torch.randperm(2000)]


def plain(args):
    learner, images = PlainSSOCL(args.device, args.size, args.views), stream_images(args)
    learner.add(images[:1124])
    for item in learner.buffer[:1024]:
        item["feature"] = F.normalize(torch.randn(1024, device=args.device), dim=0)
    learner.choose_workers()
    eviction = seconds(learner.evict)
    learner.update()
    each = seconds(learner.update, args.updates) + eviction / 3
    return each, peak_memory_mb(args.device), f"{learner.workers} workers"


def ours(args):
    options = {"device": args.device, "precision": args.precision, "n_views": args.views}
    strategy = SSOCLStrategy(rehearsals=1, image_size=args.size, evaluator=None, **options)
    images, store = stream_images(args), strategy.rehearsal.store
    store.add([images[:1024].to(args.device)])
    no_labels, offered = torch.full((1024,), -1), torch.ones(1024, dtype=torch.bool)
    strategy.probe.observe(images[:1024], no_labels, torch.zeros_like(no_labels), store, offered)
    store.record(torch.arange(1024), torch.randn(1024, 1024, device=args.device))
    batches = iter(live_stream(images[1024:], image_size=args.size))
    strategy.train(next(batches))
    each = seconds(lambda: strategy.train(next(batches)), args.updates)
    peak, objective, drawn = peak_memory_mb(args.device), strategy.objective, store.images[:100]

    z = torch.randn(args.views, 100, 1024, device=args.device, requires_grad=True)
    parts = {
        "views": lambda: objective.views(drawn),
        "losses": lambda: sum(loss(z) for loss in objective.losses.values()).backward(),
        "buffer": lambda: (store.add([drawn]), store.evict()),
    }
    shares = ", ".join(f"{name} {seconds(part, 2) / each:.1%}" for name, part in parts.items())
    checkpointed = ", checkpointed" if objective.encoder.checkpointing else ""
    return each, peak, f"{strategy.precision}{checkpointed}; {shares}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--views", type=int, default=20)
    parser.add_argument(
        "--updates", type=int, help="timed updates, at most 5 (default: 1, or 5 on a GPU)"
    )
    parser.add_argument("--only-ours", action="store_true")
    args = parser.parse_args()
    args.updates = min(5, args.updates or (5 if args.device.type == "cuda" else 1))
    describe_machine(args.device)
    results = []
    for learner in (ours,) if args.only_ours else (plain, ours):
        if learner is ours:  # As the command line does. The new process reads it.
            os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            each, peak, note = pool.submit(learner, args).result()
        print(
            f"{learner.__name__:5} {each:8.3f} s per update {peak / 1000:6.2f} GB  ({note})",
            flush=True,
        )
        results.append((each, peak))
    if not args.only_ours:
        (slow, large), (fast, small) = results
        print(f"{slow / fast:.2f}x the speed in {small / large:.0%} of the memory")
        print(f"the plain baseline's 1,500 updates would take {1500 * slow:,.0f} s")
