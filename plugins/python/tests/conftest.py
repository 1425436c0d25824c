import contextlib
import subprocess
import sys
import textwrap

import pytest

import stowlog


@pytest.fixture
def store(tmp_path):
    with stowlog.open(tmp_path / "data") as opened:
        yield opened


@pytest.fixture
def jobs(store):
    return store.queue("jobs")


@pytest.fixture
def spawn(tmp_path):
    """Runs a program in `tmp_path`, and kills it at the end of the test."""
    with contextlib.ExitStack() as stack:

        def start(source):
            command = [sys.executable, "-uc", textwrap.dedent(source)]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, text=True, **pipes))
            stack.callback(process.kill)
            return process

        yield start
