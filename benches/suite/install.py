"""Installs each peer under $PEERS_DIR. Each function returns the peer's version."""

import json
import os
import shutil
import tomllib
from collections.abc import Callable
from functools import cache, partial

from .common import FAILURES, PEERS, ROOT, Failure, output_of, say

SOURCES = ROOT / "benches/peers"
ARTEMIS_VERSION = "2.40.0"
ARTEMIS = PEERS / f"apache-artemis-{ARTEMIS_VERSION}"
CONDA_PACKAGES = {"rabbitmq-server": "4.2.5", "redis-server": "8.8.0"}
CONDA = PEERS / "conda"
RUST = PEERS / "rust/release"
JARS = {"activemq": PEERS / "activemq", "artemis": ARTEMIS / "lib"}


def class_path(product: str) -> str:
    return f"{PEERS}/classes:{JARS[product]}/*"


def compile_java(product: str, *classes: str) -> None:
    sources = [SOURCES / f"java/{name}.java" for name in ("Load", *classes)]
    # Warnings about the peers' own jars are not ours to fix.
    strict = ["-Xlint:all,-path,-classfile", "-Werror", "-proc:none"]
    output_of("javac", *strict, "-cp", class_path(product), "-d", PEERS / "classes", *sources)


def maven(*arguments: str) -> None:
    output_of("mvn", "-q", "-B", f"-Dmaven.repo.local={PEERS}/m2", "-f", SOURCES / "java/pom.xml", *arguments)


@cache
def activemq() -> str:
    if not JARS["activemq"].exists():
        maven("dependency:copy-dependencies", f"-DoutputDirectory={JARS['activemq']}")
    compile_java("activemq", "ActiveMq", "KahaDb")
    return next(JARS["activemq"].glob("activemq-broker-*.jar")).stem.removeprefix("activemq-broker-")


@cache
def artemis() -> str:
    if not ARTEMIS.exists():
        artifact = f"org.apache.activemq:apache-artemis:{ARTEMIS_VERSION}:tar.gz:bin"
        maven("dependency:copy", f"-Dartifact={artifact}", f"-DoutputDirectory={PEERS}")
        output_of("tar", "-xzf", f"{ARTEMIS}-bin.tar.gz", "-C", PEERS)
    compile_java("artemis", "ArtemisJournal")
    return ARTEMIS_VERSION


def conda(package: str) -> str:
    if not (CONDA / "bin" / package).exists():
        pinned = [f"{name}={version}" for name, version in CONDA_PACKAGES.items()]
        output_of("micromamba", "create", "-y", "-q", "-p", CONDA, "-c", "conda-forge", *pinned)
    return str(json.loads(next(CONDA.glob(f"conda-meta/{package}-*.json")).read_text())["version"])


@cache
def build(program: str) -> None:
    output_of("cargo", "build", "--release", "-p", program, "--target-dir", PEERS / "rust", cwd=SOURCES / "rust")


def crate(program: str, name: str) -> str:
    build(program)
    packages = tomllib.loads((SOURCES / "rust/Cargo.lock").read_text())["package"]
    return str(next(package["version"] for package in packages if package["name"] == name))


def fio() -> str:
    if not shutil.which("fio") and os.geteuid() == 0:
        output_of("apt-get", "install", "-y", "fio")
    return output_of("fio", "--version").strip().removeprefix("fio-")


INSTALLERS: dict[str, Callable[[], str]] = {
    "fio": fio,
    **{name: partial(crate, "stowlog-peers", name) for name in ("raft-engine", "okaywal", "fjall")},
    **{name: partial(crate, "stowlog-trees", name) for name in ("redb", "stowlog-index")},
    "kahadb": activemq,
    "artemis-journal": artemis,
    "activemq": activemq,
    "artemis": artemis,
    "rabbitmq": partial(conda, "rabbitmq-server"),
    "redis": partial(conda, "redis-server"),
}
VERSIONS: dict[str, str] = {}
REFUSALS: dict[str, str] = {}


def require(system: str) -> None:
    """Installs a peer, trying only once in a run."""
    if system in INSTALLERS and system not in VERSIONS | REFUSALS:
        say(f"preparing {system}")
        try:
            VERSIONS[system] = INSTALLERS[system]()
        except FAILURES as failure:
            REFUSALS[system] = f"could not be installed: {failure}"
    if system in REFUSALS:
        raise Failure(REFUSALS[system])
