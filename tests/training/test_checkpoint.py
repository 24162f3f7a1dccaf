import pickle
from pathlib import Path

import pytest
import torch

from speechseq.errors import InputError
from speechseq.training.checkpoint import TrainingState, load_checkpoint, save_checkpoint


def create_network(input_size=2):
    network = torch.nn.Linear(input_size, 3)
    return network, [torch.optim.AdamW(network.parameters())]


def test_checkpoint_restores_weights_optimizer_and_early_stopping(tmp_path):
    network, optimizers = create_network()
    network(torch.ones(2)).sum().backward()
    optimizers[0].step()
    expected = TrainingState(7, 0.25, 2, create_network()[0].state_dict())
    save_checkpoint(tmp_path / "a", expected, network, optimizers)
    restored, restored_optimizers = create_network()
    actual = load_checkpoint(tmp_path / "a", restored, restored_optimizers)
    assert actual.to_dict() == {"step": 7, "best_metric": 0.25, "stale_validation_count": 2}
    torch.testing.assert_close(actual.best_weights, expected.best_weights)
    torch.testing.assert_close(restored.state_dict(), network.state_dict())
    torch.testing.assert_close(
        restored_optimizers[0].state_dict()["state"], optimizers[0].state_dict()["state"]
    )


def test_pickle_is_rejected_without_being_loaded(tmp_path):
    class FileCreator:
        def __reduce__(self):
            return Path.touch, (tmp_path / "created",)

    (tmp_path / "a").write_bytes(pickle.dumps(FileCreator()))
    with pytest.raises(InputError, match="not a valid checkpoint"):
        load_checkpoint(tmp_path / "a", *create_network())
    assert not (tmp_path / "created").exists()


def test_truncated_or_mismatched_checkpoint_is_rejected(tmp_path):
    path = tmp_path / "a"
    save_checkpoint(path, TrainingState(), *create_network())
    with pytest.raises(InputError, match="not a valid checkpoint"):
        load_checkpoint(path, *create_network(input_size=5))
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(InputError, match="not a valid checkpoint"):
        load_checkpoint(path, *create_network())
