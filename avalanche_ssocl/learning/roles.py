"""What metrics and plugins may ask of our strategies, beyond what Avalanche's offer."""

from torch import Tensor

from avalanche_ssocl.buffers import Rehearser
from avalanche_ssocl.data.classes import ClassNumbers
from avalanche_ssocl.learning.probe import KNNProbe
from avalanche_ssocl.models.embedder import Embedder


class SinglePass:
    """Any strategy of ours.

    Attributes:
        batches: Stream batches finished.
        images: Images in them.
        stream_labels: The labels of the current stream batch.
        stream_tasks: Its task labels.
        class_numbers: Gives a class one label, whichever folder or dataset it comes from.
        mb_features: The features of the current evaluation batch.
    """

    batches: int
    images: int
    stream_labels: Tensor | None
    stream_tasks: Tensor | None
    class_numbers: ClassNumbers
    mb_features: Tensor | None


class LabelFree(SinglePass):
    """A strategy of ours that learns without labels.

    Attributes:
        rehearsal: The buffer, and how updates draw from it.
        probe: Holds the labels, and scores the features.
        loss_terms: The parts of the latest loss.
    """

    rehearsal: Rehearser
    probe: KNNProbe
    loss_terms: dict[str, float]

    @property
    def embed(self) -> Embedder:
        """Gives the features of raw images."""
        raise NotImplementedError
