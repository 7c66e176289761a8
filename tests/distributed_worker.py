"""Trains on every rank, and saves what each rank ends with."""

import sys
from pathlib import Path

import torch
from helpers import LABEL_FREE, experiences, tiny, tiny_net

from avalanche_ssocl import online_benchmark, pretrain
from avalanche_ssocl.data import files
from avalanche_ssocl.runtime import distributed

WEIGHTED = ("SSOCLStrategy", "EMPSSLStrategy")


def train_everything(folder):
    decoded, decode, results = [], files.read_pixels, {}
    for name in LABEL_FREE:
        benchmark = online_benchmark(folder, batch_size=9, per_class=3)  # Nothing is decoded yet.
        # Plain SGD, whose step shows a wrongly scaled gradient where Muon's or LARS's would not.
        model = tiny_net(norm=False)
        optimizer = torch.optim.SGD(model.parameters(), 1e-5 if name in WEIGHTED else 1e-3)
        strategy = tiny(name, model=model, optimizer=optimizer, mem_size=20)
        files.read_pixels = lambda path, size: decoded.append(path) or decode(path, size)
        decoded.clear()
        strategy.train(benchmark.train_stream)
        files.read_pixels = decode
        results[name] = {
            "decoded": list(decoded),
            "weights": dict(strategy.model.state_dict()),
            "ids": strategy.rehearsal.store.ids.clone(),
            "metrics": strategy.eval(benchmark.test_stream),
        }
    for method in ("supervised", "moco-v2", "barlow-twins", "swav"):
        options = {"epochs": 1, "batch_size": 15, "per_class": 4, "precision": "float32"}
        encoder = pretrain(method, folder, model=tiny_net(norm=False), progress=False, **options)
        results[method] = {"weights": dict(encoder.backbone.state_dict())}
    return results


if __name__ == "__main__":
    with distributed.launched(torch.device("cpu")):
        results = train_everything(sys.argv[1])
        try:
            tiny("SLDAStrategy")
        except ValueError as error:
            results["refusal"] = str(error)
        # The second rank's spawned worker has no process group, and so cannot know its rank.
        torch.multiprocessing.set_start_method("spawn", force=True)
        strategy = tiny(rehearsals=0.1)
        strategy.train(experiences(torch.zeros(40, 3, 16, 16)), num_workers=distributed.rank())
        results["images_with_workers"] = strategy.images
        torch.save(results, Path(sys.argv[2], f"{distributed.rank()}.pt"))
