"""The learner that every way of training shares, and its optional parts. No Avalanche."""

from avalanche_ssocl.learning.average import WeightAverage
from avalanche_ssocl.learning.gentle import GentleTuning
from avalanche_ssocl.learning.learner import Learner

__all__ = ["GentleTuning", "Learner", "WeightAverage"]
