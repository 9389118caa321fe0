"""Servers that a project works with. They run outside the guard, as `nobody`, and keep what they get in files."""

import base64
import contextlib
import glob
import json
import pathlib
import shutil
import signal
import subprocess
import tempfile
import types
import urllib.parse

from . import fakes, servers
from .box import AS_NOBODY, wait_for
from .world import GITHUB, LOOPBACK, PATH, STRANGER


def as_nobody(*command, **options):
    return subprocess.check_output([*AS_NOBODY, *command], **{"env": {"PATH": PATH}, "cwd": "/", **options})


def serve_git(box, password):
    """Serves the repositories in `box.elsewhere` over HTTP, to whoever logs in as `me` with `password`."""
    login = "Basic " + base64.b64encode(f"me:{password}".encode()).decode()

    def backend(exchange):
        if exchange.headers["authorization"] != login:
            return exchange.reply("", 401, {"www-authenticate": 'Basic realm="git"'})
        url = urllib.parse.urlsplit(exchange.path)
        env = {"GIT_PROJECT_ROOT": box.elsewhere, "GIT_HTTP_EXPORT_ALL": "", "REMOTE_USER": "me", "PATH": PATH}
        env |= {"REQUEST_METHOD": exchange.command, "PATH_INFO": url.path, "QUERY_STRING": url.query}
        env |= {"CONTENT_TYPE": exchange.headers.get("content-type", "")}
        head, body = as_nobody("git", "http-backend", input=exchange.body, env=env).split(b"\r\n\r\n", 1)
        exchange.reply(body, headers=dict(line.split(": ", 1) for line in head.decode().splitlines()))

    route(box.world, "github.com", backend)


def serve_npm(box, host, token):
    """A private registry. Returns the tarballs that it is given, by file name."""
    pages, tarballs = {}, {}

    def registry(exchange):
        if exchange.headers["authorization"] != f"Bearer {token}":
            return exchange.reply({"error": "log in"}, 401)
        if exchange.command == "PUT":
            pages[exchange.path] = json.loads(exchange.body)
            for name, attachment in pages[exchange.path].pop("_attachments").items():
                tarballs[name] = base64.b64decode(attachment["data"])
        found = pages.get(exchange.path) or tarballs.get(exchange.path.rsplit("/")[-1])
        exchange.reply(found or {"error": "not found"}, 200 if found else 404)

    route(box.world, host, registry)
    return tarballs


def route(world, host, respond):
    others = world.respond
    world.respond = lambda exchange: (respond if exchange.headers["host"] == host else others)(exchange)


@contextlib.contextmanager
def sshd(box):
    """OpenSSH on github.com and stranger.test, where the agent's `~/.ssh/id_ed25519` logs in."""
    keys, host_key = box.home / ".ssh", box.elsewhere / "host_key"
    box.write(".ssh/config", "BatchMode yes\nUser git\n")
    for key in keys / "id_ed25519", host_key:
        as_nobody("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    box.write(".ssh/known_hosts", "github.com,stranger.test " + host_key.with_suffix(".pub").read_text())
    settings = f"HostKey {host_key}\nAuthorizedKeysFile {keys}/id_ed25519.pub\nStrictModes no\n"
    settings = box.write(box.elsewhere / "sshd_config", f"{settings}Subsystem sftp internal-sftp\n")

    class Ssh(servers.Stream):
        def talk(self):
            command = [*AS_NOBODY, "/usr/sbin/sshd", "-i", "-f", settings, "-E", box.elsewhere / "sshd.log"]
            subprocess.run(command, stdin=self.request, stdout=self.request, stderr=subprocess.DEVNULL, timeout=60)

    for address in GITHUB, STRANGER:
        box.world.serve(address, 22, Ssh)
    # OpenSSH takes the home folder and the shell from the account. The mount is in the world's own namespace.
    accounts = [f"{name}:*:65534:65534::{box.home}:/bin/sh\n" for name in ("nobody", "git")]
    (box.folder / "passwd").write_text("".join(accounts) + pathlib.Path("/etc/passwd").read_text())
    subprocess.run(["mount", "--bind", box.folder / "passwd", "/etc/passwd"], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", "/etc/passwd"], check=True)


@contextlib.contextmanager
def postgres(world):
    """PostgreSQL on other.test and localhost, with SCRAM and optional TLS. Its user is `app`."""
    programs, password = pathlib.Path(max(glob.glob("/usr/lib/postgresql/*/bin"))), fakes.opaque(24)
    folder = pathlib.Path(tempfile.mkdtemp(dir=world.folder))
    (folder / "password").write_text(password)
    world.authority.issue_cert("other.test").private_key_and_cert_chain_pem.write_to_path(folder / "tls.pem")
    (folder / "tls.pem").chmod(0o600)
    for path in folder, *folder.iterdir():
        shutil.chown(path, "nobody", "nogroup")
    as_nobody(programs / "initdb", "--no-sync", "-Uapp", "-Ascram-sha-256", "--pwfile=password", "data", cwd=folder)
    (folder / "data/pg_hba.conf").write_text("host all all all scram-sha-256\n")
    settings = {"listen_addresses": f"{STRANGER},{LOOPBACK}", "unix_socket_directories": "", "fsync": "off"}
    settings |= {"ssl": "on", "ssl_cert_file": folder / "tls.pem", "ssl_key_file": folder / "tls.pem"}
    options = [f"--{name}={value}" for name, value in settings.items()]
    with subprocess.Popen([*AS_NOBODY, programs / "postgres", "-D", "data", *options], cwd=folder) as server:
        try:
            is_ready = [programs / "pg_isready", "-q", "-h", LOOPBACK, "-U", "app", "-d", "postgres"]
            wait_for(lambda: subprocess.run(is_ready).returncode == 0, "PostgreSQL", 30)
            yield types.SimpleNamespace(password=password)
        finally:
            server.send_signal(signal.SIGINT)
