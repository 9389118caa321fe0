"""The fixtures: `box` is guarded, and `either` runs a test twice, once as the unguarded control."""

import os

import pytest

pytest.register_assert_rewrite("harness")

from harness.box import Box  # noqa: E402
from harness.world import World  # noqa: E402


def pytest_configure():
    if os.geteuid() != 0 or not {"SENTINEL", "SENTINEL_TEST_NODE"} <= set(os.environ):
        raise pytest.UsageError("these tests need root and the tools that `cargo xtask test` installs; run that")


@pytest.fixture(scope="session")
def isolated_world():
    with World.isolated() as world:
        yield world


@pytest.fixture
def world(isolated_world):
    isolated_world.reset()
    return isolated_world


@pytest.fixture
def box(world):
    with Box.made(world, guarded=True) as box:
        yield box


@pytest.fixture(params=["control", "guarded"])
def either(request, world):
    with Box.made(world, guarded=request.param == "guarded") as box:
        yield box
