"""Before and after, for a run that has no labels to test on."""

from typing import Any

from avalanche_ssocl.buffers.repeats import RepeatFilter
from avalanche_ssocl.data.adapters import image_sets
from avalanche_ssocl.experiments.neighbours import save_frame_neighbours
from avalanche_ssocl.learning.unlabelled import EvenSample, unlabelled_scores
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.models.embedder import Embedder
from avalanche_ssocl.runtime.folder import RunFolder


class BeforeAndAfter:
    """Keeps a copy of the ``first`` encoder, and a sample of the stream to compare the last on."""

    def __init__(self, first: Encoder) -> None:
        self.first = first.frozen_copy()
        self.sample = EvenSample(first.size, first.framing)

    def offer(self, experience: Any) -> None:
        """Take note of a stream batch."""
        self.sample.offer(
            image_sets(experience, size=self.first.size, framing=self.first.framing)[0]
        )

    def finish(self, last: Embedder, folder: RunFolder) -> dict[str, Any]:
        """Write the sheet of neighbours, and return the result's entries."""
        frames = self.sample.frames
        frames = frames[RepeatFilter().are_new(frames)]  # No encoder could tell repeats apart.
        if len(frames) < 2:
            return {}
        before, _ = unlabelled_scores(Embedder(self.first, last.device, last.precision), frames)
        after, features = unlabelled_scores(last, frames)
        folder.on_first_rank(lambda: save_frame_neighbours(frames, features, folder.path))
        return after | {f"{name}_before": score for name, score in before.items()}

    def state_dict(self) -> dict[str, Any]:
        """The first weights and the sample."""
        return {"first": self.first.state_dict(), "sample": self.sample.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore `state_dict`."""
        self.first.load_state_dict(state["first"])
        self.sample.load_state_dict(state["sample"])
