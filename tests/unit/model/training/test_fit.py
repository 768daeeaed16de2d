import numpy as np
import pytest
import torch

from tracksense.errors import UserError
from tracksense_model.training import fit as fitting


def test_an_interrupted_fit_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "CHECKPOINT_INTERVAL_S", 0)

    def fit_linear_network(checkpoint, batches):
        torch.manual_seed(0)
        network, remaining = torch.nn.Linear(3, 1), iter(range(batches))

        def compute_loss(rng):
            next(remaining)
            return (network(torch.from_numpy(rng.random((4, 3), np.float32))) - 1).square().mean()

        fitting.fit(network, compute_loss, steps=20, learning_rate=0.1, weight_decay=0, checkpoint=checkpoint)
        return network.weight

    with pytest.raises(StopIteration):
        fit_linear_network(tmp_path / "a.checkpoint", 12)
    assert torch.equal(fit_linear_network(tmp_path / "a.checkpoint", 8), fit_linear_network(None, 20))


def test_truncated_checkpoint_is_reported(tmp_path):
    network, checkpoint = torch.nn.Linear(3, 1), tmp_path / "a.checkpoint"
    settings = {"steps": 1, "learning_rate": 0.1, "weight_decay": 0, "checkpoint": checkpoint}
    fitting.fit(network, lambda _: network.weight.sum(), **settings)
    checkpoint.write_bytes(checkpoint.read_bytes()[:100])
    with pytest.raises(UserError, match=r"a\.checkpoint: cannot resume"):
        fitting.fit(network, lambda _: network.weight.sum(), **settings)
