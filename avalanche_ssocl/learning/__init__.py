"""The learner, its optional parts, the probes that score it, and saved classifiers."""
