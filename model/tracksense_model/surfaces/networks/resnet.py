"""The ResNet family (He et al. 2015), with torchvision's parameter names so its weights load."""

from collections.abc import Sequence

from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

from tracksense.errors import UserError

BLOCK_COUNTS_BY_DEPTH = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}
type Stride = tuple[int, int]  # (time, frequency)


class ResidualBlock(nn.Module):
    """A residual block: two 3x3 convolutions, or a bottleneck of 1x1, 3x3 and 1x1."""

    def __init__(self, in_channels: int, width: int, stride: Stride, *, bottleneck: bool) -> None:
        super().__init__()
        self.out_channels = 4 * width if bottleneck else width
        shapes = (
            [
                (in_channels, width, 1, (1, 1)),
                (width, width, 3, stride),
                (width, self.out_channels, 1, (1, 1)),
            ]
            if bottleneck
            else [(in_channels, width, 3, stride), (width, width, 3, (1, 1))]
        )
        self._conv_count = len(shapes)
        for number, (conv_in, conv_out, kernel_size, step) in enumerate(shapes, 1):
            self.add_module(
                f"conv{number}", nn.Conv2d(conv_in, conv_out, kernel_size, step, kernel_size // 2, bias=False)
            )
            self.add_module(f"bn{number}", nn.BatchNorm2d(conv_out))
        self.downsample: nn.Module = nn.Identity()
        if in_channels != self.out_channels or stride != (1, 1):
            self.downsample = nn.Sequential(
                nn.Conv2d(in_channels, self.out_channels, 1, stride, bias=False),
                nn.BatchNorm2d(self.out_channels),
            )

    def forward(self, x: Tensor) -> Tensor:
        shortcut: Tensor = self.downsample(x)
        for number in range(1, self._conv_count + 1):
            x = self.get_submodule(f"conv{number}")(x if number == 1 else x.relu())
            x = self.get_submodule(f"bn{number}")(x)
        return (x + shortcut).relu()


class ResNet(nn.Module):
    """The trunk alone. `strides` are those of the stem, its pooling and the last three stages."""

    def __init__(self, depth: int, strides: Sequence[Stride] = ((2, 2),) * 5) -> None:
        super().__init__()
        self.depth = depth
        self.conv1 = nn.Conv2d(3, 64, 7, strides[0], 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.maxpool = nn.MaxPool2d(3, strides[1], 1)
        self.widths = [64]
        for stage, (count, stride) in enumerate(
            zip(BLOCK_COUNTS_BY_DEPTH[depth], [(1, 1), *strides[2:]], strict=True)
        ):
            blocks: list[ResidualBlock] = []
            for _ in range(count):
                in_channels, step = (blocks[-1].out_channels, (1, 1)) if blocks else (self.widths[-1], stride)
                blocks.append(ResidualBlock(in_channels, 64 << stage, step, bottleneck=depth >= 50))
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))
            self.widths.append(blocks[-1].out_channels)

    def load_imagenet(self) -> None:
        """Load torchvision's ImageNet weights, which are downloaded once and then cached."""
        name = f"timm/resnet{self.depth}.tv_in1k"
        try:
            weights = load_file(hf_hub_download(name, "model.safetensors"))
        except (
            Exception
        ) as error:  # the errors of the hub, its HTTP client and safetensors share no other base
            cause = f"{type(error).__name__}: {str(error).partition('\n')[0]}"
            raise UserError(
                f"cannot download the ImageNet weights {name} from huggingface.co ({cause}). Check the "
                "network and the HTTPS_PROXY variable, copy ~/.cache/huggingface from a computer that has "
                "the weights, or set imagenet = false in a recipe"
            ) from error
        self.load_state_dict({key: value for key, value in weights.items() if not key.startswith("fc.")})

    def forward(self, x: Tensor) -> list[Tensor]:
        """Return the output of the stem and of each of the four stages."""
        feature_maps = [self.bn1(self.conv1(x)).relu()]
        x = self.maxpool(feature_maps[0])
        for stage in range(1, 5):
            x = self.get_submodule(f"layer{stage}")(x)
            feature_maps.append(x)
        return feature_maps
