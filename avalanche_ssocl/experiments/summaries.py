"""What each command prints when it has finished, from what its function returns."""

from collections.abc import Callable
from pathlib import Path
from typing import Any


def describe_run(result: dict[str, Any], out: str | Path) -> str:
    """A run's result in a few lines."""
    text = f"{result['images']:,} images in {result['train_seconds']:.1f} s"
    if result["top1"] is not None:
        probe = "linear" if result["settings"].get("probe") == "linear" else "k-NN"
        measure = f"{probe} top-1" if result["bank_size"] else "top-1"
        text += f"; {measure} {result['top1_before']:.2f}% before, {result['top1']:.2f}% after"
    if result["config"].get("experiences") and result["top1_mean"] is not None:
        text += f", {result['top1_mean']:.2f}% on average"
        text += f"; {result['backward_passes']:,} backward passes"
    if result.get("view_match") is not None:
        text += (
            f"\nframes found again from a changed view: {result['view_match_before']:.1f}% before,"
            f" {result['view_match']:.1f}% after; effective rank:"
            f" {result['effective_rank_before']:.1f} before, {result['effective_rank']:.1f} after"
        )
    if result.get("repeated_images"):
        text += f"\n{result['repeated_images']:,} images repeated a recent one, and were left out"
    if result["skipped_images"]:
        text += f"\n{result['skipped_images']} unreadable images were skipped: see result.json"
    return f"{text}\nwrote {Path(out, 'result.json')}"


def _describe_encoder(encoder: Any, out: str) -> str:
    classes = f", trained on {len(encoder.classes)} classes," if encoder.classes else ""
    return f"wrote an encoder for {encoder.size} px images{classes} to {out}"


def _describe_score(result: dict[str, Any], out: str) -> str:
    return f"{result['config']['probe']} top-1 {result['top1']:.2f}%, top-5 {result['top5']:.2f}%"


def _describe_features(arrays: dict[str, Any], out: str) -> str:
    count, width = arrays["features"].shape
    skipped = f"; skipped {len(arrays['skipped'])} unreadable" if len(arrays["skipped"]) else ""
    return f"wrote {count:,} features of width {width} to {out}{skipped}"


def _describe_predictions(found: dict[str, Any], out: str) -> str:
    skipped = f"; skipped {len(found['skipped'])} unreadable" if found["skipped"] else ""
    return f"wrote {len(found['rows']):,} predictions to {out}{skipped}"


def _describe_report(table: Any, out: str) -> str:
    return f"{table.to_string(index=False)}\nwrote {Path(out, 'index.html')}"


SUMMARIES: dict[str, Callable[[Any, str], str]] = {
    "run": describe_run,
    "pretrain": _describe_encoder,
    "eval": _describe_score,
    "embed": _describe_features,
    "predict": _describe_predictions,
    "export": lambda kind, out: f"wrote the {kind} to {out}",
    "report": _describe_report,
}
