"""A start takes seconds under emulation, so the tests of a file share one agent and one control."""

import os
import subprocess

import pytest

from harness.box import Box


@pytest.fixture(scope="session", autouse=True)
def only_in_the_guest():
    assert "SENTINEL_GUEST" in os.environ, "these tests change the whole host: run `cargo xtask kernels`"


@pytest.fixture(scope="session", autouse=True)
def the_probes_load(only_in_the_guest, isolated_world):
    """A verifier's log would fill the pipe of a shared agent."""
    with Box.made(isolated_world, guarded=True) as box:
        result = subprocess.run([*box.launcher(), "true"], cwd=box.home, env=box.env, capture_output=True, text=True)
    if result.returncode != 0:
        pytest.exit(f"{result.stderr[:400]}\n...\n{result.stderr[-4000:]}", 1)


@pytest.fixture(scope="module", params=["control", "guarded"])
def shared(request, isolated_world):
    """A box whose `tell` runs a script in its agent. The test file's `prepare` sees it first."""
    with Box.made(isolated_world, guarded=request.param == "guarded") as box:
        getattr(request.module, "prepare", lambda _: None)(box)
        box.tell = box.shell()
        yield box


@pytest.fixture
def agent(shared, world):
    return shared


@pytest.fixture
def box(world):
    """The shim does not depend on the kernel, so it is left out here."""
    with Box.made(world, guarded=True) as box:
        yield box


@pytest.fixture(params=["control", "guarded"])
def either(request, world):
    with Box.made(world, guarded=request.param == "guarded") as box:
        yield box
