"""Plugins, for our strategies and for Avalanche's."""

from avalanche_ssocl.plugins.periodic import PeriodicEvaluation
from avalanche_ssocl.plugins.rehearsal import RehearsalPlugin
from avalanche_ssocl.plugins.storage import CosineDiversityBuffer, StoragePolicy

__all__ = ["CosineDiversityBuffer", "PeriodicEvaluation", "RehearsalPlugin", "StoragePolicy"]
