import getpass
import os
import shutil
import time

from support.certificates import CertificateAuthority
from support.processes import ManagedProcess, is_port_open, wait_until
from tracksense.demo import find_free_port

TOKEN = "open-sesame"


class FileServer(ManagedProcess):
    """nginx on loopback, accepting GET and PUT over HTTPS with the bearer token `TOKEN`."""

    def __init__(self, directory):
        self.authority = CertificateAuthority(directory)
        super().__init__(directory / "nginx.log")
        self.directory, self.port = directory, find_free_port()
        self._model_mtime_s = int(time.time())
        self.url = f"https://127.0.0.1:{self.port}/runs"

    def start(self, max_body="100m", directives="create_full_put_path on;"):
        certificate, key = self.authority.create_certificate("nginx")
        temp_paths = (
            f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        (self.directory / "nginx.conf").write_text(f"""
            daemon off; master_process off; user {getpass.getuser()}; pid nginx.pid;
            error_log stderr; events {{}}
            http {{ access_log access.log; {" ".join(temp_paths)} server {{
                listen 127.0.0.1:{self.port} ssl; ssl_certificate {certificate}; ssl_certificate_key {key};
                root files; dav_methods PUT; {directives} client_max_body_size {max_body};
                if ($http_authorization != "Bearer {TOKEN}") {{ return 401; }}
            }} }}""")
        nginx = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")
        self.spawn([nginx, "-e", "stderr", "-p", self.directory, "-c", "nginx.conf"])
        wait_until(lambda: is_port_open(self.port), "nginx")
        return self

    def create_settings(self):
        """Write the token file, and return the `[upload]` section for this server."""
        (self.directory / "token").write_text(TOKEN + "\n")
        return {
            "url": self.url,
            "ca_file": self.authority.certificate,
            "token_file": self.directory / "token",
        }

    def create_model_settings(self):
        """Return the `[model]` section for this server."""
        return self.create_settings() | {"url": f"{self.url}/model.onnx", "path": None, "poll_interval_s": 1}

    def replace_model(self, contents):
        """Each file is older than the last, as in a rollback, and nginx derives its ETag from that time."""
        path = self.get_file_path("model.new")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents)
        self._model_mtime_s -= 10
        os.utime(path, (self._model_mtime_s,) * 2)
        path.replace(path.with_suffix(".onnx"))

    def list_status_codes(self):
        return [int(line.split()[8]) for line in (self.directory / "access.log").read_text().splitlines()]

    def get_file_path(self, url):
        return self.directory / "files" / "runs" / url.removeprefix(self.url + "/")
