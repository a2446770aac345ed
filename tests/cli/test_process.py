"""The real command, in pipelines, on terminals and under signals."""

import os
import pty
import resource
import shlex
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from binfit import __version__

FIT = "binfit fit survey.csv -f 'voted ~ age + party'"


def reset_signal(number):
    signal.signal(number, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def test_model_is_read_from_a_pipe(cli):
    assert cli.run_shell(f"{FIT} --json | binfit predict --from - --at age=30").stdout.startswith(
        "age,party,prediction"
    )
    assert "--json" in cli.run_shell(f"{FIT} | binfit predict --from - --at age=30").stderr


def test_head_ends_quietly(cli):
    result = cli.run_shell(f"{FIT} -o m.json; binfit predict --from m.json --at age=1:99999:1 | head -1")
    assert (result.status, result.stderr) == (141, "")


def test_standard_output_by_name(cli):
    assert (
        cli.run_shell(f"echo first >log; {FIT} -o /dev/stdout --format csv >>log; cut -d, -f1 log | head -2").stdout
        == "first\nterm\n"
    )


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("target", ["> /dev/full", "-o /dev/full"])
def test_a_full_disk(cli, target):
    result = cli.run_shell(f"{FIT} {target}")
    assert result.status == 2
    assert "No space left" in result.stderr


@pytest.mark.parametrize("name", ["s.csv", "s.parquet"])
def test_failed_write_preserves_the_previous_file(cli, name):
    Path(name).write_text("old")
    before = set(os.listdir())
    result = cli.run_shell(f"ulimit -f 8; trap '' XFSZ; binfit predict survey.csv -f 'voted ~ age + weight' -o {name}")
    assert (result.status, Path(name).read_text(), set(os.listdir())) == (2, "old", before), result.stderr


@pytest.mark.parametrize(
    ("number", "name"),
    [
        *((number, "s.csv") for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGXCPU, signal.SIGUSR2)),
        (signal.SIGTERM, "s.parquet"),
        (signal.SIGTERM, "parts/"),
    ],
)
def test_a_signal_leaves_no_file(cli, number, name):
    cli.get_text("fit lead.csv -f 'high ~ lead' -o m.json")
    before = set(os.listdir())
    command = [*shlex.split(cli.command), "predict", "-", "--from", "m.json", "-o", name, "--threads", "1"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=lambda: reset_signal(number)
    ) as process:
        process.stdin.write(b"lead,note\n" + (b"1," + b"x" * 200 + b"\n") * 80_000)
        process.stdin.flush()
        while set(os.listdir()) == before and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(number)
        assert (process.wait(20), process.stderr.read(), set(os.listdir())) == (-number, b"", before)


def test_sigterm_to_pid_1_exits_with_143(cli):
    if cli.run_shell("unshare --pid --fork true").status:
        pytest.skip("needs a PID namespace")
    command = ["unshare", "--pid", "--fork", *shlex.split(cli.command), "fit", "-", "-f", "y ~ x", "-o", "m.json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        process.stdin.write(b"y,x\n" + b"1,2\n0,3\n" * 100_000)  # more than a pipe holds, so binfit is reading
        process.stdin.flush()
        child = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
        os.kill(child, signal.SIGTERM)
        assert process.wait(20) == 143


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("arguments", ["--help", "fit --help"])
def test_help_on_a_full_disk(cli, arguments):
    assert cli.run_shell(f"binfit {arguments} > /dev/full").status == 2


@pytest.mark.parametrize(("name", "mode"), [("s.csv", 0o640), ("parts/", 0o700)])
def test_replaced_output_keeps_mode_and_owner(cli, name, mode):
    path = Path(name)
    path.mkdir() if name.endswith("/") else path.write_text("old")
    path.chmod(mode)
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    before = path.stat()
    cli.get_text(f"predict lead.csv -f 'high ~ lead' -o {name}")
    after = path.stat()
    assert after.st_ino != before.st_ino
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)


def test_output_is_synced_before_the_rename(cli, monkeypatch):
    calls, replace = [], os.replace
    monkeypatch.setattr("os.fsync", lambda descriptor: calls.append(os.fstat(descriptor).st_ino))
    monkeypatch.setattr("os.replace", lambda *paths: calls.append("rename") or replace(*paths))
    cli.get_text("fit lead.csv -f 'high ~ lead' -o m.json")
    assert calls == [os.stat("m.json").st_ino, "rename", os.stat(".").st_ino]


def test_any_locale_gives_the_same_bytes(cli):
    Path("d.csv").write_text("y,größe\n0,é\n1,é\n0,ü\n1,ü\n", encoding="utf-8")
    settings = ("LC_ALL=C", "LC_ALL=de_DE.UTF-8", "PYTHONIOENCODING=ascii COLUMNS=30")
    outputs = {cli.run_shell(f"{setting} binfit fit d.csv -f 'y ~ größe'").stdout for setting in settings}
    assert len(outputs) == 1
    assert "größe[ü]" in outputs.pop()


def run_on_terminal(command, **environment):
    controller, device = pty.openpty()
    process = subprocess.Popen(
        ["bash", "-c", command], stdout=device, stderr=device, env=os.environ | {"TERM": "xterm"} | environment
    )
    os.close(device)
    output = b""
    with suppress(OSError):
        while data := os.read(controller, 1 << 16):
            output += data
    os.close(controller)
    assert process.wait() == 0, output
    return output.decode()


def test_a_terminal(cli):
    call = f"{cli.command} effects survey.csv -f 'voted ~ age + party' -o e.csv"
    assert "\x1b[1m" in run_on_terminal(call, NO_COLOR="")
    plain = run_on_terminal(f"{call} -q", NO_COLOR="1")
    assert "\x1b" not in plain
    assert "●" in plain
    assert "The first 30 of 1,500 rows" in run_on_terminal(f"{cli.command} predict survey.csv -f 'voted ~ age'")


def test_progress_shows_only_on_a_terminal(cli):
    call = f"(sleep 2; cat survey.csv) | {cli.command} fit - -f 'voted ~ age'"
    assert "━" in run_on_terminal(call, NO_COLOR="")
    assert cli.run_shell(call).stderr == ""


def test_plain_fit_does_not_import_optional_libraries(cli):
    loaded = cli.run_shell(f"PYTHONPROFILEIMPORTTIME=1 {FIT}").stderr
    assert "polars" in loaded
    for library in ("matplotlib", "plotext", "scipy", "distributed", "pydantic"):
        assert f" {library}\n" not in loaded


def test_version_and_completion(cli):
    assert cli.run_shell("binfit --version").stdout == f"binfit {__version__}\n"
    complete = "_BINFIT_COMPLETE=complete_bash COMP_WORDS='binfit fit {}' COMP_CWORD={} binfit"
    assert cli.run_shell(complete.format("--fir", 2)).stdout.split() == ["--firth"]
    assert cli.run_shell(complete.format("-m pr", 3)).stdout.split() == ["probit"]
