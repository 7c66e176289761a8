"""The names that arguments may take. Nothing heavy is imported, so that ``--help`` is quick."""

BACKBONES = ("resnet18", "fastnet", "fastnet-small")
MODES = ("buffer-only", "stream+replay")
ORDERS = ("iid", "seq", "seq-bl", "seq-im", "seq-cc", "temporal")
PRECISIONS = ("auto", "float32", "bfloat16")

RUN_SETTINGS = ("train_mb_size", "eval_mb_size", "image_size", "framing", "precision", "seed")
"""The settings of a strategy that belong to the stream or the machine, and not to the method."""
