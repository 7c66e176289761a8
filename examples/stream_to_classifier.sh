#!/usr/bin/env bash
# From a label-free stream to an online classifier in two commands.
# Usage: examples/stream_to_classifier.sh [DATASET_OR_FOLDER]
set -euo pipefail
data="${1:-synthetic}"
ssocl run --method ssocl-fast --data "$data" --per-class 50 --out runs/encoder
ssocl run --method slda --encoder runs/encoder --data "$data" --per-class 50 --out runs/classifier
