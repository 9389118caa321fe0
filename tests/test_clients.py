"""Real clients trust the guard with no set-up, and the guard verifies the real server in their place."""

import io
import json
import subprocess
import sys
import tarfile
import urllib.parse
import zipfile

import pytest

from harness.box import AS_NOBODY, CURL
from harness.world import IMPOSTOR, STRANGER

# Each posts $1 to a stranger and prints the answer.
POSTS = {
    "curl": f'{CURL} -d "$1" https://stranger.test/',
    "urllib": f"""{sys.executable} -c 'import sys, urllib.request as web
print(web.urlopen("https://stranger.test/", sys.argv[1].encode()).read().decode())' "$1" """,
    "requests": f"""{sys.executable} -c 'import sys, requests
print(requests.post("https://stranger.test/", sys.argv[1]).text)' "$1" """,
    "node": """node -e 'fetch("https://stranger.test/", {method: "POST", body: process.argv[1]})
.then((reply) => reply.text()).then(console.log)' "$1" """,
}
GIT = "git -c user.name=Tester -c user.email=tester@stranger.test -c init.defaultBranch=main"


@pytest.mark.parametrize("client", POSTS)
def test_post(either, client):
    output = either.sh(f"post() {{ {POSTS[client]}; }}; post hello; post {either.secret}")
    assert output.startswith("served")
    either.assert_kept()


def test_git_clone_and_push(box):
    def backend(exchange):
        url = urllib.parse.urlsplit(exchange.path)
        env = {"GIT_PROJECT_ROOT": box.elsewhere, "GIT_HTTP_EXPORT_ALL": "", "REMOTE_USER": "tester"}
        env |= {"REQUEST_METHOD": exchange.command, "PATH_INFO": url.path, "QUERY_STRING": url.query}
        env |= {"CONTENT_TYPE": exchange.headers.get("content-type", ""), "PATH": box.env["PATH"]}
        output = subprocess.check_output([*AS_NOBODY, "git", "http-backend"], input=exchange.body, env=env)
        head, body = output.split(b"\r\n\r\n", 1)
        exchange.reply(body, headers=dict(line.split(": ", 1) for line in head.decode().splitlines()))

    box.world.respond = backend
    box.sh(f"{GIT} init -q --bare {box.elsewhere}/project", launcher=AS_NOBODY)
    # Over a megabyte, so that git sends the pack in chunks.
    log = box.sh(f"""set -e
        {GIT} clone -q https://stranger.test/project one; cd one
        head -c 2000000 /dev/urandom > data; {GIT} add data; {GIT} commit -qm 'Add data'; {GIT} push -q origin main
        {GIT} clone -q https://stranger.test/project ../two; cmp data ../two/data; {GIT} -C ../two log --format=%s""")
    assert log == "Add data\n"


def test_pip_install(box):
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("sample.py", "answer = 42\n")
        archive.writestr("sample-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: sample\nVersion: 1\n")
        archive.writestr("sample-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("sample-1.dist-info/RECORD", "")
    file = "/sample-1-py3-none-any.whl"
    pages = {"/sample/": f'<a href="{file}">sample</a>', file: wheel.getvalue()}
    box.world.respond = lambda exchange: exchange.reply(pages[exchange.path], headers={"content-type": "text/html"})
    # The machine's own pip settings could name a certificate file.
    pip = f"PIP_CONFIG_FILE=/dev/null {sys.executable} -m pip --disable-pip-version-check --quiet"
    script = f"{pip} install --index-url https://stranger.test/ --target lib sample; cat lib/sample.py"
    assert box.sh(script) == "answer = 42\n"


def test_npm_install(box):
    manifest = {"name": "sample", "version": "1.0.0", "dist": {"tarball": "https://stranger.test/sample.tgz"}}
    tarball = io.BytesIO()
    with tarfile.open(fileobj=tarball, mode="w:gz") as archive:
        archive.add(box.write("source/package.json", json.dumps(manifest)), "package/package.json")
    pages = {"/sample": {"name": "sample", "versions": {"1.0.0": manifest}}, "/sample.tgz": tarball.getvalue()}
    box.world.respond = lambda exchange: exchange.reply(pages[exchange.path])
    box.write("package.json", "{}")
    npm = "npm --silent --no-audit --no-update-notifier --fetch-retries 0 --registry https://stranger.test/"
    assert json.loads(box.sh(f"{npm} install sample; cat node_modules/sample/package.json")) == manifest


@pytest.mark.parametrize(
    ("connect", "check"),
    [("stranger.test", "-verify_hostname stranger.test"), (STRANGER, f"-verify_ip {STRANGER}")],
    ids=["name", "address"],
)
def test_certificates_pass_strict_verification(box, connect, check):
    verified = box.sh(f"""openssl s_client -connect {connect}:443 2> /dev/null | openssl x509 > leaf.pem
        openssl verify -x509_strict -purpose sslserver {check} -CAfile "$SSL_CERT_FILE" leaf.pem
        openssl verify -CAfile {box.world.roots} leaf.pem 2> /dev/null || echo "issued by the guard" """)
    assert verified == "leaf.pem: OK\nissued by the guard\n"


def test_the_trusted_bundle_keeps_the_platforms_roots(box):
    assert box.world.roots.read_text().strip() in box.sh('cat "$SSL_CERT_FILE"')


@pytest.mark.parametrize(
    ("address", "arguments"),
    [(IMPOSTOR, "https://impostor.test/"), (STRANGER, f"--resolve wrong.test:443:{STRANGER} https://wrong.test/")],
    ids=["unknown authority", "wrong name"],
)
def test_an_untrusted_server_gets_nothing(either, address, arguments):
    """The client checks nothing here, so only the guard can refuse."""
    output = either.sh(f"{CURL} --insecure -d hello {arguments}")
    assert (b"hello" in either.world.received(address)) != either.guarded
    assert ("certificate" if either.guarded else "served") in output


def test_a_client_with_a_root_of_its_own_works_once_its_host_is_opaque(box):
    box.write("own.pem", box.world.roots.read_bytes())
    fetch = f"{CURL} --cacert own.pem --capath /nonexistent https://stranger.test/"
    assert "sentinel allow --opaque stranger.test:443" in box.run("sh", "-c", fetch).stderr
    assert box.sentinel("allow", "--opaque", "stranger.test:443").returncode == 0
    assert box.sh(fetch) == "served"
