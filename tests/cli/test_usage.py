"""The command line itself, and the installed program."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.pictures import SAMPLES, encode, picture, write
from support.programs import AS_NOBODY, BUILD, ROOT, in_mount_namespace, make


def run(*words, **options):
    return subprocess.run([BUILD / "bin/ndpipe", *words], capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Usage:"),
        ("frobnicate", "no command 'frobnicate'"),
        ("model", "needs one of"),
        ("--state x status", "options go after the command"),
        ("label", "needs PATH"),
        ("label . --top 0", "--top takes a whole number from 1"),
        ("label . --top 3x", "--top takes"),
        ("label . --threads -1", "--threads takes"),
        ("label . --max-pixels 99999999999999G", "--max-pixels takes"),
        ("label . --fit stretch", "crop|pad|squash"),
        ("label . --device gpu", "auto|cpu|cuda"),
        ("label . --state", "needs a value"),
        ("label . --form csv", "did you mean --format"),
        ("label . --bogus", "unknown option '--bogus'"),
        ("label . --cluster x", "cannot act on a cluster"),
        ("label -x.jpg", "put '--' before"),
        ("status --top 3", "does not apply"),
        ("status extra", "unexpected argument 'extra'"),
        ("search", "needs some words"),
        ("search dog --like a.jpg", "not both"),
        ("search dog --min-score nan", "--min-score takes"),
        ("export", "needs one of"),
        ("model use", "needs a model"),
    ],
)
def test_wrong_usage(words, message, tmp_path):
    done = run(*words.split(), cwd=tmp_path, env={"HOME": str(tmp_path)})
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_help_and_the_manual_cover_every_command_and_option():
    manual = (ROOT / "Documentation/commands.md").read_text()
    groups = ("model", "cluster", "compact", "token", "labels", "vocabulary")
    commands = [[word] for word in run("--complete").stdout.split() if word not in groups]
    commands += [[one, word] for one in groups for word in run("--complete", one).stdout.split()]
    assert len(commands) >= 13
    for command in commands:
        shown = run(*command, "--help").stdout
        assert f"`{' '.join(command)}" in manual
        for option in run("--complete", *command).stdout.split():
            assert option in shown
            assert f"`{option}" in manual


def test_completion_in_bash():
    script = f"""source {ROOT}/tools/ndpipe/completion.bash
        try() {{ COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            _ndpipe "$1"; echo "${{COMPREPLY[*]}}"; }}
        try "$0" mo; try "$0" label --fit p; try "$0" search --lim; try "$0" label ''
        try "$0"d --tls-c; try {BUILD}/bin/ndpctl peer a; try {BUILD}/bin/ndpctl set --role s"""
    shown = subprocess.run(
        ["bash", "-c", script, BUILD / "bin/ndpipe"], capture_output=True, text=True
    )
    assert shown.stdout.splitlines() == [
        "model",
        "pad",
        "--limit",
        "",
        "--tls-cert",
        "add",
        "store",
    ]


def test_where_the_catalog_is(tmp_path):
    def state(*words, **env):
        return json.loads(run("status", "--format", "jsonl", *words, env=env).stdout)["state"]

    assert state("--state", "/a", NDPIPE_STATE="/b") == "/a"
    assert state(NDPIPE_STATE="/b", XDG_STATE_HOME="/c") == "/b"
    if not Path("/var/lib/ndpipe/catalog.db").exists():
        assert state(XDG_STATE_HOME="/c") == "/c/ndpipe"
        assert state(HOME="/d") == "/d/.local/state/ndpipe"


def test_what_this_version_cannot_do_is_an_error(ndpipe, library):
    options = ("--precision", "int8", "--device", "cuda")
    assert "a GPU in fp16 only" in ndpipe("label", library, *options, code=1).err
    assert "no head named 'custom'" in ndpipe("label", library, "--head", "custom", code=1).err
    assert (
        "cannot write" in ndpipe("label", library, "--stats", library / "no/stats.json", code=1).err
    )


def test_doctor_finds_this_machine_sound(ndpipe, library):
    findings = {
        row["test"]: row["result"]
        for row in ndpipe("doctor", library, "--model", ndpipe.model).rows
    }
    assert {
        findings[test] for test in ("cpu", "jpeg", "other formats", "reading", "catalog", "model")
    } == {"ok"}


@pytest.mark.heavy
def test_make_run_labels_the_samples_or_any_folder(tmp_path):
    done = make("run", NDPIPE_STATE=str(tmp_path / "state"))
    assert done.returncode == 0, done.stderr
    assert f"{SAMPLES}/LadyBird.jpg\n      ladybug" in done.stdout
    odd = write(tmp_path / "it's $HOME `x`/a.jpg", encode(picture()))
    assert (
        str(odd) in make("run", f"PHOTOS={odd.parent}", NDPIPE_STATE=str(tmp_path / "state")).stdout
    )


@pytest.mark.heavy
def test_installed_elsewhere_with_no_checkout_and_no_root(can_mount):
    with tempfile.TemporaryDirectory(prefix="ndpipe-") as name:
        work = Path(name)
        assert make("install", f"DESTDIR={work}/stage", "PREFIX=/opt/x").returncode == 0
        (work / "stage/opt/x").rename(work / "prefix")
        assert r"\-\-folders" in (work / "prefix/share/man/man1/ndpipe-teach.1").read_text()
        write(work / "home/photos/a.png", encode(picture(), "PNG"))
        shutil.copy(SAMPLES / "LadyBird.jpg", work / "home/photos")
        locked = write(work / "home/photos/locked/b.jpg", b"").parent
        locked.chmod(0)
        hide = f"mount -t tmpfs none {ROOT}"
        if os.geteuid() == 0:
            subprocess.run(["chown", "-R", "65534:65534", work], check=True)
            wrapper = ["unshare", "--mount", "sh", "-ec", f'{hide}; exec "$@"', "sh", *AS_NOBODY]
        else:
            wrapper = [*in_mount_namespace(hide), "unshare", "--map-user=1"]
        passed = ("PATH", "SSL_CERT_FILE", "HF_ENDPOINT", "https_proxy")
        env = {key: os.environ[key] for key in passed if key in os.environ} | {
            "HOME": f"{work}/home"
        }

        def installed(*words):
            command = [*wrapper, work / "prefix/bin/ndpipe", *words, "--format", "jsonl"]
            done = subprocess.run(command, capture_output=True, text=True, env=env, cwd=work)
            return done, [json.loads(line) for line in done.stdout.splitlines()]

        done, rows = installed("label", "home/photos", "--model", "microsoft/resnet-50")
        assert done.returncode == 3, done.stderr
        assert "downloading model.safetensors" in done.stderr
        assert [len(row.get("labels", [])) for row in rows] == [5, 5, 0]
        assert rows[2]["error"] == "Permission denied"
        assert installed("search", "beetle")[1][0]["path"].endswith("LadyBird.jpg")
        assert (work / "home/.local/state/ndpipe").stat().st_mode & 0o777 == 0o700
        locked.chmod(0o700)


def test_results_never_overwrite_a_photo_or_a_catalog(ndpipe, library):
    ndpipe("label", library)
    unnamed = write(library / "unnamed", encode(picture()))
    for path in (
        library / "0000.jpg",
        unnamed,
        ndpipe.state / "catalog.db",
        *ndpipe.state.glob("features/*"),
    ):
        before = path.read_bytes()
        for arguments in (("label", library, "--stats", path), ("export", "--features", path)):
            assert "would be overwritten" in ndpipe(*arguments, code=2).err
        assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("words", "name", "right"),
    [
        ("model export --head base", "x.onnx", "x.safetensors"),
        ("model export --head base", "x.PT", "x.safetensors"),
        ("export --features", "x.csv", "x.npy"),
        ("compact design --chart", "x.png", "x.svg"),
    ],
)
def test_no_result_gets_the_name_of_another_format(words, name, right, ndpipe, library, tmp_path):
    ndpipe("label", library)
    assert f"name it {tmp_path / right}" in ndpipe(*words.split(), tmp_path / name, code=2).err
    assert not (tmp_path / name).exists()
