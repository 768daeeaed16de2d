import subprocess
import sys

PRINT_CA_PATH_PROGRAM = """
import atexit, ssl
from tracksense.cli import main

atexit.register(lambda: print(ssl.get_default_verify_paths().capath))
main()
"""


def test_main_selects_the_system_ca_directory():
    command = [sys.executable, "-c", PRINT_CA_PATH_PROGRAM, "--version"]
    process = subprocess.run(command, env={}, capture_output=True, text=True, check=True)
    assert process.stdout.splitlines()[-1] == "/etc/ssl/certs"
