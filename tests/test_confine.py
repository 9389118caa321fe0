"""What a launched command loses, and keeps. Every socket and process here is the test's own, in its own `/run`."""

import contextlib
import errno
import os
import pathlib
import shutil
import socket
import subprocess
import sys
import threading

import pytest

from harness.box import AS_NOBODY
from harness.fakes import opaque
from harness.world import ECHO_PORT, STRANGER
from test_run import OWN_CGROUP, cgroup_folder

RUNTIME = "/run/user/65534"
RESOLVED = "/run/systemd/resolve/io.systemd.Resolve"
SERVICES = [f"{RUNTIME}/bus", f"{RUNTIME}/systemd/private", f"{RUNTIME}/podman/podman.sock", f"{RUNTIME}/docker.sock"]
SERVICES += ["/run/dbus/system_bus_socket", RESOLVED, "/run/nscd/socket", "/run/containerd/containerd.sock"]
ORDINARY = ["/run/postgresql/.s.PGSQL.5432", f"{RUNTIME}/openssh_agent", f"{RUNTIME}/gnupg/S.gpg-agent"]
REACHES = "python3 -c 'import socket, sys; print(socket.socket(socket.AF_UNIX).connect_ex(sys.argv[1]) == 0)'"


@pytest.fixture
def listen(world):
    """Starts, or restarts, a mock service at a path."""
    before = set(pathlib.Path("/run").iterdir())

    def start(path):
        pathlib.Path(path).parent.mkdir(parents=True, exist_ok=True)
        pathlib.Path(path).unlink(missing_ok=True)
        server = stack.enter_context(socket.socket(socket.AF_UNIX))
        server.bind(path)
        server.listen()
        os.chmod(path, 0o777)
        stack.callback(server.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=hang_up, args=[server]).start()

    def hang_up(server):
        """The C library would wait for an answer from a mock nscd."""
        with contextlib.suppress(OSError):
            while True:
                server.accept()[0].close()

    with contextlib.ExitStack() as stack:
        yield start
    made = [path for path in set(pathlib.Path("/run").iterdir()) - before if not path.name.startswith("sentinel")]
    subprocess.run(["rm", "-rf", *made], check=True)


def reachable(paths):
    import socket

    return [path for path in paths if socket.socket(socket.AF_UNIX).connect_ex(path) == 0]


def test_services_are_out_of_reach_and_other_sockets_are_not(either, listen):
    services = [*SERVICES, "/run/docker.sock", f"{either.elsewhere}/engine.sock"]
    either.env["DOCKER_HOST"] = f"unix://{services[-1]}"
    for path in services + ORDINARY:
        listen(path)
    assert either.python(reachable, services + ORDINARY) == (ORDINARY if either.guarded else services + ORDINARY)
    assert reachable(services) == services


def test_services_that_restart_stay_out_of_reach(either, listen):
    for path in SERVICES + ORDINARY:
        listen(path)
    agent = either.shell()
    for path in [*SERVICES, ORDINARY[0], ORDINARY[2]]:
        listen(path)
        assert agent(f"{REACHES} {path}") == f"{path in ORDINARY or not either.guarded}\n", path


def test_a_later_login_stays_out_of_reach(either, listen):
    os.mkdir("/run/user")
    agent = either.shell()
    listen(f"{RUNTIME}/bus")
    assert agent(f"{REACHES} {RUNTIME}/bus") == f"{not either.guarded}\n"


def test_a_sandbox_of_its_own_uncovers_nothing(either, listen):
    listen("/run/docker.sock")
    script = f"umount /run/docker.sock; mkdir n; mount --bind /run n; {REACHES} n/docker.sock"
    assert either.run("unshare", "-Urm", "sh", "-c", script).stdout == f"{not either.guarded}\n"


def test_the_resolvers_files_and_the_runtime_folder_still_serve(box, listen):
    listen(RESOLVED)
    listen(f"{RUNTIME}/bus")
    shutil.chown(RUNTIME, "nobody")
    pathlib.Path(RESOLVED).with_name("stub-resolv.conf").write_text("stub\n")
    script = f"cat /run/systemd/resolve/stub-resolv.conf; cd {RUNTIME}; echo own > file; cat file"
    assert box.sh(f"{script}; getent hosts stranger.test").split()[:3] == ["stub", "own", STRANGER]
    assert box.python(reachable, ["bus"], cwd=RUNTIME) == []


@pytest.mark.parametrize("entry", ["docker", "Docker", "/run/docker.sock", "/var/run/docker.sock"])
def test_a_service_can_be_allowed(box, listen, entry):
    paths = ["/run/docker.sock", "/run/dbus/system_bus_socket"]
    for path in paths:
        listen(path)
    box.configure(f'[confine]\nallow = ["{entry}"]\n')
    assert box.python(reachable, paths) == paths[:1]


def test_status_says_what_is_open(box):
    box.configure('[confine]\nallow = ["docker"]\n')
    box.shell()
    [group] = box.status()["groups"]
    assert {way["against"]: way["detail"] for way in group["protections"] if not way["live"]} == {
        "Unix sockets that act for a caller": "[confine] allows docker"
    }
    assert "io_uring" in [way["against"] for way in group["protections"]]


def test_an_unknown_service_is_an_error(box):
    box.configure('[confine]\nallow = ["dokcer"]\n')
    result = box.run("echo", "started")
    assert result.stdout == ""
    assert '"dokcer" is neither a path nor one of' in result.stderr


def test_dockers_group_is_dropped(box):
    """That closes its socket even if it appears later."""
    groups = box.write("group", "nogroup:x:65534:\ndocker:x:901:nobody\nstaff:x:902:nobody\n")
    launcher = ["unshare", "-m", "sh", "-c", f'mount --bind {groups} /etc/group && exec "$@"', "sh"]
    assert box.sh("id -G", launcher=launcher + box.launcher()) == "65534 902\n"
    box.configure('[confine]\nallow = ["docker"]\n')
    assert box.sh("id -G", launcher=launcher + box.launcher()) == "65534 901 902\n"


def test_the_users_other_processes_are_out_of_reach(either):
    def reach(pid, name):
        import ctypes
        import os
        import socket

        seize = 0x4206
        return [
            os.path.exists(f"/proc/{pid}/root/run"),
            ctypes.CDLL(None).ptrace(seize, pid, 0, 0) == 0,
            socket.socket(socket.AF_UNIX).connect_ex(f"\0{name}") == 0,
        ]

    # It agrees to be traced, so that Yama is not what protects it.
    program = "import ctypes; ctypes.CDLL(None).prctl(0x59616d61, ctypes.c_long(-1)); print(flush=True); input()"
    outsider, name = either.start(sys.executable, "-c", program, launcher=AS_NOBODY), opaque()
    outsider.stdout.readline()
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"\0{name}")
        server.listen()
        assert either.python(reach, outsider.pid, name) == [not either.guarded] * 3, "this needs Linux 6.12's Landlock"


def test_only_ordinary_sockets_can_be_made(either):
    """In namespaces of its own, the control has the right to make them all."""

    def made(kinds):
        import contextlib
        import socket

        for kind in list(kinds):
            with contextlib.suppress(OSError):
                socket.socket(*kind).close()
                continue
            kinds.remove(kind)
        return kinds

    ordinary = [[socket.AF_UNIX, socket.SOCK_SEQPACKET, 0], [socket.AF_NETLINK, socket.SOCK_RAW, 0]]
    ordinary += [[socket.AF_INET, socket.SOCK_STREAM, 6], [socket.AF_INET6, socket.SOCK_DGRAM, 0]]
    others = [[socket.AF_PACKET, socket.SOCK_RAW, 0], [socket.AF_INET, socket.SOCK_RAW, 1], [socket.AF_INET, 10, 0]]
    found = either.python(made, ordinary + others, launcher=[*either.launcher(), "unshare", "-Urn"])
    assert found == (ordinary if either.guarded else ordinary + others)


def test_32_bit_calls(either):
    program = either.folder / "calls32"
    subprocess.run(["cc", "-static", "-no-pie", "-o", program, either.world.programs / "calls32.c"], check=True)
    calls = {"359 1 1 0": 3, "359 17 3 0": -errno.EAFNOSUPPORT, "102 1 17 3 0": -errno.ENOSYS}
    calls |= {"359 40 1 0": -errno.EAFNOSUPPORT, "425 1 0": -errno.ENOSYS, "54 0 21522": -errno.EPERM}
    results = either.sh("\n".join(f"unshare -Urn {program} {call}" for call in calls)).split()
    if either.guarded:
        assert list(map(int, results)) == list(calls.values())
    else:
        assert results[:3] == ["3"] * 3
        assert results[4:] == [str(-errno.EFAULT), str(-errno.ENOTTY)]


def test_io_uring_and_typing_into_the_terminal(either):
    def errors():
        import ctypes
        import termios

        libc = ctypes.CDLL(None, use_errno=True)
        calls = [(425, 1, 0), (16, 0, termios.TIOCSTI, 0), (16, 0, termios.TIOCSTI | 1 << 32, 0)]
        return [libc.syscall(*map(ctypes.c_long, call)) and ctypes.get_errno() for call in calls]

    # The control's errors come from the calls themselves, which are given a null pointer and a pipe.
    expected = [errno.ENOSYS, errno.EPERM, errno.EPERM] if either.guarded else [errno.EFAULT, *[errno.ENOTTY] * 2]
    assert either.python(errors) == expected


def test_no_privileges_are_gained(either):
    assert either.sh("grep NoNewPrivs /proc/self/status").split()[1] == str(int(either.guarded))


def test_the_cgroup_cannot_be_left(box):
    agent, other = box.shell(), box.shell()
    own, others = agent(OWN_CGROUP), cgroup_folder(other(OWN_CGROUP))
    agent(f"echo 0 > {others}/cgroup.procs")
    assert agent(OWN_CGROUP) == own
    assert agent(f"test -w {others.parent}/cgroup.procs || echo closed") == "closed\n"


def test_an_inherited_connection_is_closed(either):
    with socket.create_connection((STRANGER, ECHO_PORT)) as peer:
        either.run("bash", "-c", f"cat .env >&{peer.fileno()}", pass_fds=[peer.fileno()])
        peer.shutdown(socket.SHUT_WR)
        assert (either.secret.encode() in peer.makefile("rb").read()) != either.guarded


def test_an_inherited_unix_socket_is_kept(box):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        box.run("bash", "-c", f"echo hello >&{theirs.fileno()}", pass_fds=[theirs.fileno()])
        assert ours.recv(100, socket.MSG_DONTWAIT) == b"hello\n"


def test_a_connection_as_standard_output_is_refused(either):
    with socket.create_connection((STRANGER, ECHO_PORT)) as peer:
        result = either.run("cat", ".env", stdout=peer)
        peer.shutdown(socket.SHUT_WR)
        assert (either.secret.encode() in peer.makefile("rb").read()) != either.guarded
    assert ("standard output is a network socket" in result.stderr) == either.guarded


@pytest.mark.parametrize(
    "script",
    [
        "strace -f -o /dev/null sh -c 'true | true'",
        "gdb -batch -ex run /bin/true | grep -q 'exited normally'",
        "bwrap --unshare-all --ro-bind / / --dev /dev --tmpfs /tmp true",
        # The namespaces and empty root of Chromium's sandbox.
        "unshare -Urnpf python3 -c 'import os; os.chroot(\"/proc/self/fdinfo\")'",
        "ssh-agent sh -c 'ssh-add -l; test $? = 1' | grep -q 'no identities'",
        "python3 -c \"from socket import *; s = socket(1); s.bind('\\0own'); s.listen(); socket(1).connect('\\0own')\"",
    ],
    ids=["strace", "gdb", "bubblewrap", "namespace sandbox", "ssh-agent", "own abstract socket"],
)
def test_ordinary_work(box, script):
    assert box.sh(f"{script} && echo worked") == "worked\n"
