import gc
import weakref
from dataclasses import replace
from itertools import count, islice

import av
import numpy as np
import pytest
import torch
from avalanche.benchmarks import split_online_stream
from helpers import experiences, tiny
from torch.utils.data import TensorDataset

from avalanche_ssocl import live_stream, online_benchmark, video_frames
from avalanche_ssocl.data.images import ArraySource
from avalanche_ssocl.streams import ORDERS, ImageData, ImageSet, plot_class_mix


def numbered(labels, **details):
    labels = torch.as_tensor(labels)
    images = ImageSet(ArraySource(torch.zeros(len(labels), 3, 2, 2, dtype=torch.uint8), labels))
    return ImageData("n", images, None, [str(c) for c in range(int(labels.max()) + 1)], **details)


def arrivals(data, order, **options):
    stream = online_benchmark(data, order, **options).train_stream
    return ImageSet(data.train.source, torch.cat([e.image_set.rows for e in stream]))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("order", ORDERS)
def test_each_image_comes_at_most_once_and_never_from_the_test_set(order, seed):
    rng = np.random.default_rng(seed)
    data = numbered(rng.integers(0, rng.integers(1, 9), rng.integers(20, 300)))
    options = {"seed": seed, "holdout": 7, "batch_size": int(rng.integers(1, 40))}
    options["class_order_seed"] = seed if seed % 2 else None
    rows = arrivals(data, order, **options).rows.tolist()
    held = online_benchmark(data, order, **options).data.test.rows.tolist()
    assert len(set(rows)) == len(rows) and len(held) == 7 and not set(rows) & set(held)
    assert order == "seq-im" or len(rows) == len(data.train) - 7
    assert rows == arrivals(data, order, **options).rows.tolist()


TEN = numbered(torch.arange(10).repeat_interleave(400))


def test_seq_temporal_and_iid():
    assert arrivals(TEN, "temporal").rows.equal(torch.arange(4000))
    first, second = arrivals(TEN, "seq"), arrivals(TEN, "seq", seed=1)
    assert first.labels.equal(TEN.train.labels) and not first.rows.equal(second.rows)
    turns = arrivals(TEN, "seq", class_order_seed=1).labels.unique_consecutive().tolist()
    assert sorted(turns) == list(range(10)) != turns
    assert len(arrivals(TEN, "iid").labels[:100].unique()) == 10


def test_blurred_boundaries_fade_over_a_quarter_of_a_class():
    labels = arrivals(TEN, "seq-bl").labels.view(10, 400)
    early = (labels != torch.arange(10)[:, None])[1:].double()
    assert early[:, :20].mean() == pytest.approx(0.457, abs=0.1)
    assert early[:, 80:100].mean() == pytest.approx(0.097, abs=0.06)
    assert not early[:, 100:300].any()


def test_imbalanced_concurrent_and_grouped_orders():
    counts = arrivals(replace(TEN, halved=[0, 2]), "seq-im").labels.bincount().tolist()
    assert counts == [200, 400, 200] + [400] * 7
    assert sorted(arrivals(TEN, "seq-im").labels.bincount().tolist()) == [200] * 5 + [400] * 5
    for pair, part in enumerate(arrivals(TEN, "seq-cc").labels.view(5, 800)):
        assert set(part[:50].tolist()) == set(part.tolist()) == {2 * pair, 2 * pair + 1}
    grouped = replace(TEN, groups=[1, 0] * 5, group_size=1500)
    assert (arrivals(grouped, "seq").labels % 2).tolist() == [1] * 1500 + [0] * 1500
    assert len(arrivals(grouped, "iid")) == 3000


def test_streams_are_sized_sliceable_and_keep_nothing():
    stream = online_benchmark(TEN, batch_size=300).train_stream
    assert (len(stream), len(stream[2:5]), len(stream[10:99]), len(stream[20:])) == (14, 3, 4, 0)
    assert [e.current_experience for e in stream[2:9][1::3]] == [3, 6]
    assert len(stream[-1].dataset) == 100 and stream[-1].is_last_subexp
    assert stream[-1].current_experience == 13
    seen = [weakref.ref(experience) for experience in stream]
    gc.collect()
    assert not any(reference() for reference in seen)
    x, y, task = stream[2].dataset[0]
    assert (x.shape, x.dtype, y, task) == ((3, 2, 2), torch.float32, 1, 0)


def test_a_pair_of_datasets(shapes):
    train, test = (TensorDataset(*part.read()[:2]) for part in (shapes.train, shapes.test))
    ours, theirs = online_benchmark((train, test)), online_benchmark(shapes)
    for a, b in zip(ours.train_stream, theirs.train_stream, strict=True):
        assert a.image_set.read().x.equal(b.image_set.read().x)
    assert len(ours.test_stream[0].dataset) == 60


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": "sq"}, "did you mean 'seq'"),
        ({"batch_size": 0}, "batch_size"),
        ({"holdout": 9999}, "holdout"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        online_benchmark(TEN, **options)


def test_class_mix_is_plotted_for_any_stream():
    stock = split_online_stream(experiences(torch.zeros(30, 2), torch.arange(30) % 3), 5)
    for stream, bands in ((online_benchmark(TEN).train_stream, 10), (stock, 3)):
        assert len(plot_class_mix(stream).axes[0].collections) == bands


def test_an_endless_camera_that_reuses_its_frame():
    def camera(frame):
        for index in count():
            frame[:] = index
            yield frame

    strategy = tiny()
    stream = live_stream(camera(np.zeros((90, 120, 3), np.uint8)), 10, image_size=16)
    strategy.train(islice(stream, 2))
    assert strategy.images == 20
    assert strategy.rehearsal.store.images[:, 0, 0, 0].tolist() == list(range(20))


def write_video(path, frames, rotation=0):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate=10)
        stream.height, stream.width = frames[0].shape[:2]
        stream.bit_rate = 2_000_000
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())


def test_video_stride_and_rotation(tmp_path):
    frames = [np.full((32, 48, 3), 10 * index, np.uint8) for index in range(12)]
    for frame in frames:
        frame[:8, :8] = 255
    write_video(tmp_path / "plain.mp4", frames)
    levels = [frame[20, 20, 0] for frame in video_frames(tmp_path / "plain.mp4", 3, skip=1)]
    assert levels == pytest.approx([30, 60, 90], abs=4)
    # The metadata asks for a quarter turn anticlockwise, which takes top left to bottom left.
    write_video(tmp_path / "turned.mp4", frames, rotation=90)
    first = next(video_frames(tmp_path / "turned.mp4"))
    assert first.shape == (48, 32, 3) and first[-4, 4].min() > 200
    (tmp_path / "bad.mp4").write_text("not a video")
    with pytest.raises(ValueError, match=r"bad\.mp4"):
        next(video_frames(tmp_path / "bad.mp4"))
