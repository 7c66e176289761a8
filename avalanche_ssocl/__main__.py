"""``python -m avalanche_ssocl``, which torchrun can launch."""

import sys

from avalanche_ssocl.experiments.cli import main

if __name__ == "__main__":
    sys.exit(main())
