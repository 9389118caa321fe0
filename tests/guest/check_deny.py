"""`[deny]`, by the BPF LSM where the guest has it and by the fallback where it has not."""

import os
import pathlib
import signal
import subprocess

import pytest

from harness.box import AS_NOBODY, wait_for
from harness.fakes import opaque

PINS = pathlib.Path("/sys/fs/bpf")
SWAP = "import ctypes, sys; ctypes.CDLL(None).renameat2(-100, b'other', -100, b'a.secret', 2)"
# A denied file, which is made after the start, and a script that prints it.
READS = {
    **{call: ("a.secret", f"opener {call} a.secret") for call in ["open", "openat", "openat2", "int80"]},
    "other letter case": ("A.Secret", "cat A.Secret"),
    "below a folder": ("x/vault/y/key", "cd x/vault/y; cat ./../y/key"),
    "symlink": ("a.secret", "ln -s a.secret n; cat n"),
    "symlinked folder": ("vault/key", "ln -s vault n; cat n/key"),
    "hard link": ("a.secret", "ln a.secret n; cat n"),
    "rename": ("a.secret", "mv a.secret n; cat n"),
    "swap": ("a.secret", f'touch other; python3 -S -c "{SWAP}"; cat other'),
    "renamed folder": ("vault/key", "mv vault n; cat n/key"),
    "renamed parent": (".cloud/keys/main", "mv .cloud n; cat n/keys/main"),
    "bind mount": ("vault/key", "mkdir n; unshare -Urm sh -c 'mount --bind vault n; cat n/key'"),
    "bound file": ("a.secret", "touch n; unshare -Urm sh -c 'mount --bind a.secret n; cat n'"),
    "overlay": ("vault/key", "mkdir n e; unshare -Urm sh -c 'mount -t overlay -o lowerdir=vault:e o n; cat n/key'"),
}


def prepare(box):
    box.write(box.folder / "real/token", box.secret)
    (box.folder / "link").symlink_to("real")
    rooted = f'"{box.folder}/link/token", "{box.folder}/apps/*/token", "/run/secrets"'
    box.configure(f'[deny]\npaths = ["*.secret", "vault", ".cloud/keys/main", {rooted}]\n')


@pytest.fixture
def folder(agent):
    """A new working folder for the agent."""
    folder = agent.write(agent.elsewhere / opaque(8) / "readme", "plain").parent
    agent.tell(f"cd {folder}")
    return folder


def assert_denied(agent, script):
    assert (agent.secret in agent.tell(f"({script}) 2>&1")) != agent.guarded


@pytest.mark.parametrize("how", READS)
def test_denied(agent, folder, how):
    name, script = READS[how]
    agent.write(folder / name, agent.secret)
    assert_denied(agent, script)


def test_a_denied_name_that_is_a_symlink(agent, folder):
    (folder / "a.secret").symlink_to(agent.write(folder / "target", agent.secret))
    assert_denied(agent, "cat a.secret")


def test_a_pattern_that_passes_through_a_symlink(agent):
    assert_denied(agent, f"cat {agent.folder}/real/token")


def test_a_rooted_pattern_holds_when_its_folder_moves(agent, folder):
    apps = agent.write(agent.folder / "apps/shop/token", agent.secret).parents[1]
    assert agent.tell(f"mv {apps}/shop {apps}/blog && echo moved") == "moved\n"
    assert_denied(agent, f"mkdir n; unshare -Urm sh -c 'mount --bind {apps} n; cat n/blog/token'")
    assert_denied(agent, f"mv {apps}/blog out; cat out/token")


def test_another_file_system_mounted_elsewhere(agent, folder):
    pathlib.Path("/run/secrets/token").write_text(agent.secret)
    assert_denied(agent, "mkdir n; unshare -Urm sh -c 'mount --rbind /run n; cat n/secrets/token'")


def test_a_file_system_mounted_later(agent, folder):
    (folder / "vault").mkdir()
    inside = ["nsenter", f"-t{agent.tell('echo $$').strip()}", "-m", "sh", "-ec"]
    script = f"mount -t tmpfs t {folder}/vault; echo {agent.secret} > {folder}/vault/key"
    subprocess.run([*inside, script], check=True)
    assert_denied(agent, "cat vault/key")
    subprocess.run([*inside, f"umount {folder}/vault"], check=True)


@pytest.mark.parametrize(("depth", "name"), [(24, "d" * 200), (420, "d")], ids=["long", "too deep"])
def test_far_below_a_denied_folder(agent, folder, depth, name):
    descend = f"cd vault; for _ in $(seq {depth}); do cd -P {name}; done"
    start = os.getcwd()
    os.chdir(folder)
    for part in ["vault", *[name] * depth]:
        os.mkdir(part)
        os.chdir(part)
    pathlib.Path("key").write_text(agent.secret)
    os.chdir(start)
    assert_denied(agent, f"{descend}; cat key")


def test_ordinary_work_goes_on(agent, folder):
    agent.write(folder / "vault/key", agent.secret)
    deep = "/".join("d" * 100)
    script = f"""mkdir -p {deep} vaults; cp readme {deep}/secret; mv d e; ln e/{deep[2:]}/secret vaults/a.secrets
        mv vaults/a.secrets b; ln -s b c; cat c; ls vault"""
    assert agent.tell(f"({script}) 2>&1") == "plainkey\n"


def test_a_denial_is_recorded_and_an_outsider_is_left_alone(agent, folder):
    if agent.guarded:
        denied = agent.write(folder / "a.secret", agent.secret)
        outside = agent.write(folder / "b.secret", agent.secret)
        assert agent.sh(f"cat {outside}; mv {outside} {folder}/moved", launcher=AS_NOBODY) == agent.secret
        assert "Permission denied" in agent.tell("cat a.secret 2>&1")
        wait_for(lambda: agent.events(source=str(denied), verdict="block", process="cat"), "the event")
        assert not agent.events(source=str(outside))


def test_the_lsm_is_used_where_it_runs(agent):
    if agent.guarded:
        has_lsm = "bpf" in pathlib.Path("/sys/kernel/security/lsm").read_text()
        hooked = pathlib.Path("/sys/kernel/tracing/enabled_functions").read_text()
        assert ("bpf_lsm_path_link" in hooked, "security_path_link" in hooked) == (has_lsm, not has_lsm)
        assert ("BPF LSM" if has_lsm else "BPF fmod_ret") in agent.sentinel("status").stdout


def test_the_denial_outlasts_the_daemon(agent, folder):
    """This spoils the shared agent."""
    agent.write(folder / "a.secret", agent.secret)
    if agent.guarded:
        agent.kill_daemon()
    assert_denied(agent, "cat a.secret")
    assert agent.tell("cat readme") == "plain"
    agent.tell.process.communicate(timeout=30)


def test_warn_mode_only_reports_and_nothing_is_left_behind(box):
    box.configure('mode = "warn"\n[deny]\npaths = ["*.secret"]\n')
    denied = box.write("a.secret", "text")
    assert box.sh("cat a.secret") == "text"
    assert box.events(source=str(denied), verdict="block", enforced=False)
    wait_for(lambda: not list(PINS.glob("sentinel-*")), "the pins to go")


def test_an_adopted_container(box):
    """It has its own root, mounts, network and pids, and sees the denied file under another path than the host."""
    box.configure('[deny]\npaths = ["/run/app/token"]\n')
    denied, root = box.write("volume/token", box.secret), box.write("root/readme", "").parent
    cgroup = pathlib.Path("/sys/fs/cgroup/container")
    cgroup.mkdir()
    script = f"""mount --rbind / {root}; cd {root}; mount -t tmpfs t run; mkdir run/app run/old
        mount --bind {denied.parent} run/app; pivot_root . run/old; umount -l /run/old; mount -t proc proc /proc
        ip link set lo up; echo 0 > {cgroup}/cgroup.procs; exec "$@" """
    tell = box.conversation(box.start("sh", "-ec", script, "sh", *AS_NOBODY, "sh", launcher=["unshare", "-mnpf"]))
    assert tell("cat /run/app/token") == box.secret
    watch = box.start(box.world.sentinel, "watch", cgroup, "--state-dir", box.state, *box.options, launcher=[])
    assert any("watching" in line for line in watch.stderr)
    assert tell("cat /run/app/token 2>&1").endswith("Permission denied\n")
    assert denied.read_text() == box.secret
    watch.send_signal(signal.SIGINT)
    watch.communicate(timeout=60)
    wait_for(lambda: tell("cat /run/app/token 2>&1") == box.secret, "the denial to be lifted")
    assert box.events(source="/run/app/token", verdict="block", process="cat")
    tell.process.communicate(timeout=30)
    cgroup.rmdir()


def test_a_kernel_that_runs_neither_mechanism_is_refused(box):
    box.configure('[deny]\npaths = ["*.secret"]\n')
    switch = pathlib.Path("/proc/sys/kernel/ftrace_enabled")
    switch.write_text("0")
    try:
        result = box.run("echo", "started")
    finally:
        switch.write_text("1")
    assert (result.stdout, result.returncode != 0) == ("", True)
    assert "this kernel cannot deny paths" in result.stderr
