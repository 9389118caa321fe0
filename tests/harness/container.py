"""A container made as a runtime makes one: a cgroup, and mount, pid and network namespaces joined by a veth pair."""

import contextlib
import ctypes
import os
import pathlib
import signal
import struct
import subprocess

from .box import AS_NOBODY, wait_for
from .fakes import opaque
from .world import LOOPBACK, RESOLVER

OUTSIDE, INSIDE = "198.51.100.1", "198.51.100.2"
BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
SYS_BPF = {"x86_64": 321, "aarch64": 280}[os.uname().machine]
EGRESS, CONNECT4 = 1, 10


def hierarchy():
    return pathlib.Path(subprocess.check_output(["findmnt", "-nfo", "TARGET", "-t", "cgroup2"], text=True).strip())


class Container:
    """`tell` has its first process, a shell, run a script. That process is in a cgroup nested in `cgroup`."""

    @classmethod
    @contextlib.contextmanager
    def made(cls, box, **options):
        cgroup = hierarchy() / f"container-{opaque(12)}"
        (cgroup / "app").mkdir(parents=True)
        try:
            yield cls(box, cgroup, **options)
        finally:
            subprocess.run(["ip", "link", "delete", "outside"], capture_output=True)
            (cgroup / "cgroup.kill").write_text("1")
            wait_for(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), "the container to end")
            (cgroup / "app").rmdir()
            cgroup.rmdir()

    def __init__(self, box, cgroup, hosts="", user=AS_NOBODY):
        self.box, self.cgroup, self.user, own = box, cgroup, user, box.folder / "container"
        own.mkdir()
        (own / "hosts").write_text(f"{LOOPBACK} localhost\n{hosts}")
        (own / "resolv.conf").write_text(f"nameserver {RESOLVER}\nsearch cluster.test\noptions timeout:2 attempts:1\n")
        (own / "bundle").write_bytes(box.world.roots.read_bytes())
        self.hosts, self.env = own / "hosts", {name: box.env[name] for name in ["PATH", "HOME"]}
        self.env["SESSION_TOKEN"] = opaque()
        script = f"""set -e
            resolver=$(readlink -f /etc/resolv.conf)
            mount -t tmpfs -o mode=755 tmpfs /run; mkdir /run/secrets
            test -e $resolver || install -D /dev/null $resolver
            mount --bind {own}/resolv.conf $resolver; mount --bind {own}/hosts /etc/hosts
            mount --bind {own}/bundle {BUNDLE}
            echo 0 > {cgroup}/app/cgroup.procs; echo made; read linked
            ip link set lo up; ip address add {INSIDE}/24 dev inside; ip link set inside up
            ip route add default via {OUTSIDE}; exec "$@" """
        unshare = ["unshare", "--pid", "--fork", "unshare", "--mount", "--net", "--mount-proc"]
        self.process = box.start("sh", "-c", script, "sh", *user, "sh", launcher=unshare, env=self.env)
        assert self.process.stdout.readline() == "made\n", self.process.stderr.read()
        self.pid = int((cgroup / "app/cgroup.procs").read_text())
        self.root = pathlib.Path(f"/proc/{self.pid}/root")
        link = f"ip link add outside type veth peer inside netns {self.pid}; ip address add {OUTSIDE}/24 dev outside"
        subprocess.run(["sh", "-ec", f"{link}; ip link set outside up"], env=self.env, check=True)
        print(file=self.process.stdin, flush=True)
        self.tell = box.conversation(self.process)

    def enter(self, script):
        """Runs a script as `docker exec` would."""
        join = ["sh", "-c", f'echo 0 > {self.cgroup}/app/cgroup.procs; exec "$@"', "sh"]
        launcher = [*join, "nsenter", f"--target={self.pid}", "--mount", "--net", "--pid", "--wd", *self.user]
        return self.box.sh(script, launcher=launcher, env=self.env)

    def watch(self, *what):
        """Starts `sentinel watch` if the box is guarded. Returns what it said until it was ready."""
        said = ""
        if self.box.guarded:
            command = [self.box.world.sentinel, "watch", *(what or [self.cgroup]), "--state-dir", self.box.state]
            self.watcher = self.box.start(*command, *self.box.options, launcher=[])
            while "watching" not in said:
                said += (line := self.watcher.stderr.readline())
                assert line, said
        return said

    def let_go(self):
        self.watcher.send_signal(signal.SIGINT)
        said = self.watcher.communicate(timeout=10)[1]
        assert self.watcher.returncode == 0, said
        return said

    def attach_own_program(self):
        """As systemd does for a unit's address lists. The program lets every packet pass."""
        load, attach, cgroup_skb, allow_multi = 5, 8, 8, 2
        return_one = ctypes.create_string_buffer(struct.pack("BBhi" * 2, 0xB7, 0, 0, 1, 0x95, 0, 0, 0))
        licence = ctypes.create_string_buffer(b"MIT")
        program = bpf(load, "IIQQ", cgroup_skb, 2, ctypes.addressof(return_one), ctypes.addressof(licence))
        with opened(self.cgroup) as cgroup:
            bpf(attach, "IIII", cgroup, program, EGRESS, allow_multi)
        os.close(program)


def programs(folder, hook):
    """The ids of the programs on one hook of a cgroup."""
    query, ids = 16, (ctypes.c_uint32 * 64)()
    with opened(folder) as cgroup:
        bpf(query, "IIIIQI", cgroup, hook, 0, 0, ctypes.addressof(ids), len(ids))
    return [number for number in ids if number]


@contextlib.contextmanager
def opened(folder):
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def bpf(command, layout, *fields):
    request = ctypes.create_string_buffer(struct.pack(layout, *fields), 128)
    result = ctypes.CDLL(None, use_errno=True).syscall(SYS_BPF, command, request, len(request))
    assert result >= 0, os.strerror(ctypes.get_errno())
    return result
