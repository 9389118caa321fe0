"""How `run` comes to use the shim, and what is particular to it."""

import os
import pathlib
import subprocess

import pytest

from harness.box import AS_NOBODY, CURL, WITHOUT_SYS, Box, wait_for

FETCH = f"{CURL} https://stranger.test/"


@pytest.fixture
def rootless(world):
    with Box.made(world, guarded=True, shim=True) as box:
        yield box


def warnings(result):
    return [line for line in result.stderr.splitlines() if "weaker" in line]


@pytest.mark.parametrize(
    ("before", "options", "why"),
    [([], ["--sensor", "shim"], "as asked"), (WITHOUT_SYS, [], "without BTF"), ([], [], None)],
    ids=["forced", "no kernel support", "not needed"],
)
def test_root_is_told_when_it_gets_the_shim(box, before, options, why):
    box.options = options
    result = box.run("sh", "-c", f"id -un; {FETCH}; {FETCH} -d @.env", launcher=[*before, *box.launcher()])
    assert result.stdout.startswith("nobody\nserved")
    assert [why in line for line in warnings(result)] == ([True] if why else [])
    box.assert_kept()


@pytest.mark.parametrize(("variable", "folder"), [(None, ".local/state/sentinel"), ("xdg", "xdg/sentinel")])
def test_without_root_it_needs_no_set_up(rootless, variable, folder):
    box, sentinel = rootless, [*AS_NOBODY, rootless.world.sentinel]
    box.env |= {"XDG_STATE_HOME": str(box.home / variable)} if variable else {}
    result = box.run("run", "--", "sh", "-c", f"{FETCH} -d @.env", launcher=sentinel)
    assert ["without root" in line for line in warnings(result)] == [True]
    assert "sudo" not in result.stderr
    assert "blocked DB_PASSWORD" in box.run("events", launcher=sentinel).stdout
    assert (box.home / folder).stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("command", ["allow DB_PASSWORD stranger.test", "release", "events", "run"])
@pytest.mark.parametrize("way", ["", "env -i", "env -u LD_PRELOAD setsid --wait"])
def test_a_watched_process_is_not_the_operator(rootless, command, way):
    rest = "-- true" if command == "run" else ""
    said = rootless.sh(f"{way} {rootless.world.sentinel} {command} --state-dir {rootless.state} {rest} 2>&1; echo $?")
    assert said.endswith("from outside the guard\n2\n")


@pytest.mark.parametrize("first", [[], ["sh", "-c", '"$0"; exit $?']], ids=["the command", "its child"])
def test_a_static_program_is_named(rootless, first):
    program = rootless.folder / "static"
    subprocess.run(["cc", "-static", "-xc", "-o", program, "-"], input=b"int main() { return 3; }", check=True)
    result = rootless.run(*first, program)
    assert result.returncode == 3
    assert f"{program} is linked statically" in result.stderr


def test_the_group_ends_with_its_last_process_however_that_dies(rootless):
    pid, folder = rootless.sh("setsid sleep 60 > /dev/null 2>&1 & echo $! $SENTINEL_SHIM").split()
    [group] = rootless.status()["groups"]
    assert (group["sensor"], group["processes"], group["cgroup"]) == ("shim", 1, None)
    assert "reading the vault and changing the guard" in [
        way["against"] for way in group["protections"] if not way["live"]
    ]
    assert pathlib.Path(folder).is_dir()
    os.kill(int(pid), 9)
    wait_for(lambda: not pathlib.Path(folder).exists() and not rootless.status()["daemon"], "everything to go")


def test_a_folder_that_runs_no_code_is_passed_over(rootless):
    script = (
        "mount --rbind /tmp /tmp; mount -o remount,bind,noexec /tmp; mount --bind $0 $0; mount -o remount,bind,exec $0"
    )
    noexec = ["unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', rootless.world.folder]
    said = rootless.sh(f"echo $SENTINEL_SHIM; {FETCH} -d @.env", launcher=[*noexec, *rootless.launcher()])
    assert not said.startswith("/tmp/")
    rootless.assert_kept()
