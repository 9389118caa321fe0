"""`sentinel scan`, which needs no root and no daemon."""

import base64
import json

import pytest

from harness import fakes
from harness.box import AS_NOBODY
from harness.model import PLACEHOLDER


@pytest.fixture
def scan(box):
    return lambda *arguments, input="": box.run(box.world.sentinel, "scan", *arguments, input=input, launcher=AS_NOBODY)


def test_exit_status_tells_clean_from_findings_from_error(box, scan):
    box.write("clean.txt", "production runs on port 3000\n")
    box.write("leaky.txt", f"the login is {box.secret}\n")
    assert scan("--taint", ".env", "clean.txt").returncode == 0
    assert scan("leaky.txt").returncode == 0
    assert scan("--taint", ".env", "clean.txt", "leaky.txt").returncode == 1
    assert scan("--taint", ".env", input=box.secret).returncode == 1
    for arguments in ["absent.txt"], ["--taint", "absent.txt"]:
        failed = scan(*arguments)
        assert (failed.returncode, "absent.txt" in failed.stderr) == (2, True)
    assert scan("--redact", "--json").returncode == 2


@pytest.mark.parametrize("options", [[], ["--json"]], ids=["text", "json"])
def test_a_report_names_the_secret_and_does_not_show_it(box, scan, options):
    report = scan("--taint", ".env", *options, input=f"the login is {box.secret}\n")
    assert "DB_PASSWORD" in report.stdout
    assert box.secret not in report.stdout + report.stderr
    assert not options or json.loads(report.stdout)


def test_redact_changes_only_the_findings(box, scan):
    other = fakes.opaque(30)
    box.write("more.env", f"API_SECRET={other}\n")
    text = f"naïve {box.secret}, then {base64.b64encode(other.encode()).decode()} and {box.secret}"
    redacted = scan("--taint", ".env", "--taint", "more.env", "--redact", input=text).stdout
    assert PLACEHOLDER.sub("*", redacted) == "naïve *, then * and *"
    first, second, third = PLACEHOLDER.findall(redacted)
    assert first == third != second


def test_jsonl_answers_each_line_with_byte_offsets(box, scan):
    lines = "".join(json.dumps({"text": text}) + "\n" for text in ["nothing here", f"é🙂 {box.secret}!", ""])
    clean, found, empty = map(json.loads, scan("--taint", ".env", "--jsonl", input=lines).stdout.splitlines())
    assert clean == empty == {"tier": "S1", "injection": False, "findings": []}
    [finding] = found["findings"]
    assert (found["tier"], finding["kind"], finding["start"], finding["end"]) == ("S3", "taint", 7, 39)
    assert finding["type"]


def test_a_bad_jsonl_line_is_an_error_that_does_not_quote_it(box, scan):
    failed = scan("--taint", ".env", "--jsonl", input=f'{{"text": "fine"}}\n"{box.secret}"\n')
    assert (failed.returncode, "line 2" in failed.stderr) == (2, True)
    assert box.secret not in failed.stderr
