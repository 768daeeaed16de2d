"""The pretrained weights from which the default method starts. `make backbone` rebuilds them."""

from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import nn

BACKBONE_PATH = Path(__file__).with_name("backbone.safetensors")


def save_backbone(network: nn.Module, path: Path) -> None:
    """Write the weights in float16, which halves the file."""
    weights = network.state_dict().items()
    save_file(
        {name: (x.half() if x.is_floating_point() else x).cpu().contiguous() for name, x in weights}, path
    )


def load_backbone(network: nn.Module) -> None:
    """Load all weights of an `FpnNetwork` but those of its classes."""
    weights = network.state_dict()
    for name, pretrained in load_file(BACKBONE_PATH).items():
        if name.startswith("output."):
            weights[name][-len(pretrained) :] = pretrained  # off-track and onset
        else:  # without the low band, the layers that read the input are narrower
            weights[name].copy_(pretrained[tuple(map(slice, weights[name].shape))])
