"""Compare an adapted model with the original on held-out speech."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from speechseq.core.arrays import FloatArray
from speechseq.training.adaptation.dataset import AdaptationDataset
from speechseq.training.adaptation.labels import TermSpans
from speechseq.training.adaptation.pairs import DiscoveryResult
from speechseq.training.adaptation.queries import (
    MAX_QUERY_COUNT,
    build_label_queries,
    build_pair_queries,
)
from speechseq.training.adaptation.validation import open_evaluator

# Tuned on held-out training speakers. Models that were no better on reference words reduced the
# pair error (1 - MAP) by up to 19% and gained 0.006 MAP; a better one had 32% and 0.022.
MIN_PAIR_ERROR_REDUCTION, MIN_MAP_GAIN = 0.25, 0.014
# Below these errors the comparison is uninformative, and is repeated with augmented queries.
MIN_TOTAL_ERROR, MIN_MEAN_ERROR = 5, 0.025
MIN_QUERY_COUNT = 20
MIN_LABEL_ERROR_REDUCTION = 0.1  # lower, because labels are not biased toward either model


class MapComparison(NamedTuple):
    """Mean average precision (MAP) of a set of queries, before and after adaptation."""

    query_count: int
    before: float
    after: float

    @classmethod
    def from_precisions(cls, before: FloatArray, after: FloatArray) -> MapComparison:
        query_count = len(before)
        return cls(
            query_count,
            float(before.sum() / max(1, query_count)),
            float(after.sum() / max(1, query_count)),
        )

    def reduces_error_by(self, fraction: float) -> bool:
        """Return whether 1 - MAP fell by more than `fraction`, over enough queries."""
        is_reduced = 1 - self.after < (1 - fraction) * (1 - self.before)
        return is_reduced and self.query_count >= MIN_QUERY_COUNT


@dataclass(frozen=True)
class ValidationResult:
    labels: MapComparison  # queries from the user's marks and annotations
    pairs: MapComparison  # queries from each model's discovered pairs, as each favors its own

    @property
    def is_better(self) -> bool:
        """True if the label MAP did not fall, and labels or pairs show a clear improvement."""
        if self.labels.after < self.labels.before:
            return False
        is_pair_gain_clear = (
            self.pairs.reduces_error_by(MIN_PAIR_ERROR_REDUCTION)
            and self.pairs.after > self.pairs.before + MIN_MAP_GAIN
        )
        return is_pair_gain_clear or self.labels.reduces_error_by(MIN_LABEL_ERROR_REDUCTION)

    def __str__(self) -> str:
        comparisons = {
            "words that you marked or annotated": self.labels,
            "recurring words": self.pairs,
        }
        lines = [
            f"Mean average precision of {query_count} queries for held-out {description}: "
            f"{before:.3f} before, {after:.3f} after."
            for description, (query_count, before, after) in comparisons.items()
            if query_count
        ]
        lines.append(
            "The new model is better."
            if self.is_better
            else "The new model is not clearly better, so the index is unchanged."
        )
        return "\n".join(lines)


def compare_models(
    old: DiscoveryResult,
    new: DiscoveryResult,
    dataset: AdaptationDataset,
    is_held_out: NDArray[np.bool_],
    labeled_terms: list[TermSpans],
) -> tuple[ValidationResult, float]:
    """Return the comparison, and a calibration bias shift for the new model.

    Adding the shift to the new model's log odds gives false alarms their previous mean score.
    """
    pair_count, known_pairs = min(len(old.pairs), len(new.pairs)), np.r_[old.pairs, new.pairs]
    queries = build_label_queries(labeled_terms, known_pairs, is_held_out)
    label_query_count = len(queries)
    for pairs in (old.pairs, new.pairs):
        queries += build_pair_queries(pairs[:pair_count], known_pairs, is_held_out)
    with open_evaluator(old, dataset) as evaluate_old, open_evaluator(new, dataset) as evaluate_new:
        before, after = evaluate_old(queries), evaluate_new(queries)
        label_precisions, pair_precisions = np.split(
            np.stack([before[0], after[0]]), [label_query_count], axis=1
        )
        if (1 - pair_precisions[0]).sum() < max(
            MIN_TOTAL_ERROR, MIN_MEAN_ERROR * pair_precisions.shape[1]
        ):
            copy_indices = range(len(dataset.augmented_features))
            augmented_queries = [
                query._replace(copy_index=index)
                for index in copy_indices
                for query in queries[label_query_count:]
            ]
            pair_precisions = np.stack(
                [
                    evaluate(augmented_queries[:MAX_QUERY_COUNT])[0]
                    for evaluate in (evaluate_old, evaluate_new)
                ]
            )
    log_odds_differences = before[1] - after[1]
    bias_shift = np.nansum(log_odds_differences) / max(1, np.isfinite(log_odds_differences).sum())
    result = ValidationResult(
        MapComparison.from_precisions(*label_precisions),
        MapComparison.from_precisions(*pair_precisions),
    )
    return result, float(bias_shift)
