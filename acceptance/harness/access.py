"""Users and certificates for guarded brokers."""

import functools
import subprocess
from pathlib import Path

from .broker import stowlog

PASSWORD = "pa:ss\\wörd"


@functools.cache
def password_hash() -> str:
    return stowlog("hash-password", input=f"{PASSWORD}\r\n".encode()).stdout.decode().strip()


def user_tables(rights: dict[str, str]) -> str:
    """The configuration for users who all have `PASSWORD`."""
    tables = (
        f'[[user]]\nname = "{name}"\npassword_hash = "{password_hash()}"\n{may}\n' for name, may in rights.items()
    )
    return "".join(tables)


def certificate(directory: Path, name: str) -> Path:
    """Makes NAME.pem for 127.0.0.1, with NAME.key beside it."""
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=127.0.0.1"
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    command = f"{request} {extensions} -keyout {name}.key -out {name}.pem"
    subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    return directory / f"{name}.pem"
