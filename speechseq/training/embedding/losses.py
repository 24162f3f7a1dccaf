"""Losses of the search model: contrastive DTW, contrastive embedding, reconstruction and VAD."""

import torch
from torch import Tensor
from torch.nn import functional

from speechseq.models.autoencoder import SearchNetwork
from speechseq.models.layers import make_length_mask
from speechseq.search.acoustic.dtw import MASKED_SIMILARITY, WARP_PENALTY, compute_subsequence_dtw
from speechseq.training.embedding.batches import PackedFeatures, SearchBatch

DTW_SCALE = 25
VECTOR_SCALE = 16
DTW_NEGATIVE_COUNT = 15  # per query: the regions with the nearest embeddings
FEATURE_DROPOUT = 0.1


def compute_search_losses(
    network: SearchNetwork, batch: SearchBatch, logit_scale: float = 1
) -> dict[str, Tensor]:
    """Return the losses by name. A lower `logit_scale` reduces the effect of mislabeled pairs."""
    queries, regions = (
        _project_frames(network, batch.queries),
        _project_frames(network, batch.regions),
    )
    positive_indices = torch.arange(len(queries))
    query_vectors = network.encoder(queries, batch.queries.lengths)

    # Indexed windows lie on a grid, so they miss word boundaries by a frame or two.
    jitter = (torch.randn(batch.term_spans.shape) * torch.rand(len(regions), 1) * 2).round().long()
    window_start = (
        (batch.term_spans[:, 0] + jitter[:, 0]).clamp(min=0).minimum(batch.regions.lengths - 2)
    )
    window_end = (
        (batch.term_spans[:, 1] + jitter[:, 1])
        .maximum(window_start + 2)
        .minimum(batch.regions.lengths)
    )
    region_vectors = network.encoder(
        _gather_windows(regions, window_start, window_end), window_end - window_start
    )
    is_excluded = batch.is_related.clone()
    is_excluded[positive_indices, positive_indices] = False
    cosines = (query_vectors @ region_vectors.T).masked_fill(is_excluded, -1)

    ranking = cosines.detach().clone()
    ranking[positive_indices, positive_indices] = 2
    region_indices = ranking.topk(min(DTW_NEGATIVE_COUNT + 1, len(regions))).indices
    scores = compute_dtw_scores(
        queries, batch.queries.lengths, regions, batch.regions.lengths, region_indices
    )
    scores = scores.masked_fill(is_excluded.gather(1, region_indices), -1)

    start, end = batch.term_spans[positive_indices].T
    targets = _gather_windows(regions[positive_indices], start, end).detach()
    reconstructed = network.decoder(query_vectors, end - start)
    errors = (1 - (reconstructed * targets).sum(dim=2))[_make_mask(end - start)]

    _, speech_logits = network.projection.forward_standardized(batch.vad_frames.features)
    return {
        "dtw": functional.cross_entropy(
            logit_scale * DTW_SCALE * scores, torch.zeros_like(positive_indices)
        ),
        "vectors": functional.cross_entropy(logit_scale * VECTOR_SCALE * cosines, positive_indices),
        "reconstruction": errors.mean(),
        "speech": functional.binary_cross_entropy_with_logits(speech_logits, batch.is_speech) / 2,
    }


def compute_dtw_scores(
    queries: Tensor,
    query_lengths: Tensor,
    regions: Tensor,
    region_lengths: Tensor,
    region_indices: Tensor,
) -> Tensor:
    """Return the subsequence DTW score of each query against its row of `region_indices`.

    `queries` and `regions` are padded to (sequences, frames, dimensions); `region_indices` and the
    result are (queries, pairs). The path is found without gradients, which then flow through the
    cosines along it.
    """
    query_count, pair_count = region_indices.shape
    paired = regions.index_select(0, region_indices.flatten()).reshape(
        query_count, -1, regions.shape[2]
    )
    cosines = torch.unflatten(torch.bmm(queries, paired.mT), 2, (pair_count, -1))
    similarity = cosines.detach().masked_fill(
        ~_make_mask(region_lengths)[region_indices][:, None], MASKED_SIMILARITY
    )
    paths = torch.zeros(cosines.shape[:3], dtype=torch.long)
    for length in set(query_lengths.tolist()):
        rows = (query_lengths == length).nonzero()[:, 0]
        _, best_paths = compute_subsequence_dtw(
            similarity[rows, :length].transpose(0, 1).flatten(1, 2).numpy()
        )
        paths[rows, :length] = (
            torch.from_numpy(best_paths).reshape(len(rows), pair_count, length).mT
        )
    is_warped = paths.diff(dim=1, prepend=paths[:, :1] - 1) != 1
    frame_scores = cosines.gather(3, paths[..., None])[..., 0] - WARP_PENALTY * is_warped
    return (frame_scores * _make_mask(query_lengths)[..., None]).sum(dim=1) / query_lengths[:, None]


def _project_frames(network: SearchNetwork, packed: PackedFeatures) -> Tensor:
    """Return zero-padded frame embeddings, (sequences, max length, 96)."""
    features = packed.features
    if network.training:  # one mask per sequence: speaker traits persist across frames
        keep_mask = torch.rand(len(packed.lengths), features.shape[1]) > FEATURE_DROPOUT
        features = features * (keep_mask / (1 - FEATURE_DROPOUT)).repeat_interleave(
            packed.lengths, 0
        )
    frames, _ = network.projection.forward_standardized(features)
    mask = _make_mask(packed.lengths)
    return frames.new_zeros(*mask.shape, frames.shape[1]).index_put((mask,), frames)


def _gather_windows(frames: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
    indices = (starts[:, None] + torch.arange(int((ends - starts).max()))).clamp(
        max=frames.shape[1] - 1
    )
    return frames.gather(1, indices[..., None].expand(-1, -1, frames.shape[2]))


def _make_mask(lengths: Tensor) -> Tensor:
    return make_length_mask(lengths, int(lengths.max()))
