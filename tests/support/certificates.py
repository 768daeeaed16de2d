import subprocess


class CertificateAuthority:
    """A private CA, driven by the openssl command."""

    def __init__(self, directory, *, has_key_usage=True):
        """Without keyUsage it is a CA as `man mosquitto-tls` describes it."""
        directory.mkdir(exist_ok=True)
        self.directory, self.certificate = directory, directory / "ca.pem"
        key_usage = "-addext keyUsage=keyCertSign" if has_key_usage else ""
        self._run_openssl("req -x509", *self._get_key_options("ca"), "-out ca.pem", key_usage)

    def create_certificate(self, name, days=2, address="127.0.0.1"):
        """Return a certificate for `address`, and its key. Negative `days` make an expired one."""
        self._run_openssl(
            "req", *self._get_key_options(name), f"-out request -addext subjectAltName=IP:{address}"
        )
        self._run_openssl(
            "x509 -req -in request -copy_extensions copy -CA ca.pem -CAkey ca.key",
            f"-days {days} -out {name}.pem",
        )
        return self.directory / f"{name}.pem", self.directory / f"{name}.key"

    def _get_key_options(self, name):
        return "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes", f"-keyout {name}.key -subj /CN={name}"

    def _run_openssl(self, *arguments):
        subprocess.run(
            ["openssl", *" ".join(arguments).split()], cwd=self.directory, check=True, capture_output=True
        )
