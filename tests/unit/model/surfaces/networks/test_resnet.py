import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest
import torch

from tracksense.errors import UserError
from tracksense_model.surfaces.networks import resnet
from tracksense_model.surfaces.networks.baseline import ChunkNetwork


@pytest.mark.parametrize(("depth", "published"), [(18, 11_689_512), (34, 21_797_672), (152, 60_192_808)])
def test_the_trunks_have_the_published_number_of_weights(depth, published):
    with torch.device("meta"):
        trunk = ChunkNetwork(depth, 17, imagenet=False).trunk
    assert sum(p.numel() for p in trunk.parameters()) + 1000 * (trunk.widths[-1] + 1) == published


class RefusingProxy(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.send_error(407)


def test_proxy_error_during_the_imagenet_download_reports_the_remedy(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), RefusingProxy) as proxy:
        address = f"127.0.0.1:{proxy.server_port}"
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("https_proxy", f"http://{address}")
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", f"https://{address}")
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 10)
        download = partial(huggingface_hub.hf_hub_download, endpoint=f"https://{address}", cache_dir=tmp_path)
        monkeypatch.setattr(resnet, "hf_hub_download", download)
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        huggingface_hub.close_session()  # the client reads the proxy variables when it is created
        try:
            with pytest.raises(UserError, match=r"ProxyError: 407.*HTTPS_PROXY.*imagenet = false"):
                resnet.ResNet(18).load_imagenet()
        finally:
            huggingface_hub.close_session()
            proxy.shutdown()
