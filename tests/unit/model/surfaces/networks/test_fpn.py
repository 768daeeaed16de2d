import torch

from tracksense_model.surfaces.networks.fpn import RECEPTIVE_FIELD, FpnNetwork


def test_receptive_field_matches_the_network_within_one_stride():
    torch.manual_seed(0)
    network = FpnNetwork(128, 5).double().eval()
    features, stride = torch.randn(4, 1, 1024, 128).double().requires_grad_(), RECEPTIVE_FIELD.stride_frames
    network(features)[:, :, 512 : 512 + stride].sum().backward()
    input_frames = features.grad.abs().sum((0, 1, 3)).nonzero()
    assert 0 <= RECEPTIVE_FIELD.left_frames - (512 - input_frames.min()) < stride
    assert 0 <= RECEPTIVE_FIELD.right_frames - (input_frames.max() + 1 - 512 - stride) < stride
