"""Help, completions and the answers to wrong usage."""

import shlex
import subprocess

import pytest
from support.golden import assert_golden
from support.programs import BUILD

GROUPS = ("model", "compact", "cluster", "token", "labels")
WRONG = {
    "ndpipe": """frobnicate; lable; model; model frobnicate; compact; cluster; token
        --state x status; label; label . --top 0; label . --top 3x; label . --threads -1
        label . --max-pixels 99999999999999G; label . --fit stretch; label . --device gpu
        label . --format xml; label . --state; label . --form csv; label . --bogus
        label . --cluster x; label -x.jpg; status --top 3; status extra; status --host a; search
        search dog --like a.jpg; search dog --min-score nan; search dog --limit -1; search dog
        teach; teach dog; teach dog a.jpg --not --remove; teach --folders a --csv b; train extra
        train --method magic; train --epochs 0; train; plan --stores 10001; eval; suggest extra
        suggest --cluster x; relabel extra; export; export --labels --taught
        export --taught --since 1; export --features x.csv; forget; model use; model export
        model rollback x; model inspect a b; compact design --agreement 2; compact remove extra
        check extra; repair extra; gc extra; backup; cluster init; cluster init x; cluster add x
        cluster add x a; cluster add x a --role king; cluster remove x; token add; token add a
        token add a --scope everything; token remove; doctor a b; labels; labels list extra""",
    "ndpiped": "--bogus; extra; --threads x; --role king; --library; --fit stretch",
    "ndpctl": "frobnicate; --bogus; attach; detach; peer; peer add a; set --role king",
}


def run(words, home):
    program, *arguments = words
    env = {"HOME": str(home), "NDPIPE_STATE": str(home / "state"), "HF_HUB_OFFLINE": "1"}
    command = [BUILD / "bin" / program, *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=home, env=env, timeout=60)


def transcript(commands, home):
    text = ""
    for words in commands:
        done = run(words, home)
        errors = "".join(f"stderr: {line}\n" for line in done.stderr.splitlines())
        text += f"$ {shlex.join(words)}\n{done.stdout}{errors}exit {done.returncode}\n\n"
    return text.replace(str(home), "~").removesuffix("\n")


def ndpipe_commands(home):
    for word in run(["ndpipe", "--complete"], home).stdout.split():
        if word in GROUPS:
            verbs = run(["ndpipe", "--complete", word], home).stdout.split()
            yield from (["ndpipe", word, verb] for verb in verbs)
        else:
            yield ["ndpipe", word]


def test_help(tmp_path):
    commands = [["ndpipe"], ["ndpiped"], ["ndpctl"], *ndpipe_commands(tmp_path)]
    assert_golden("help.txt", transcript([[*words, "--help"] for words in commands], tmp_path))


def test_completions(tmp_path):
    others = ["ndpipe", "ndpiped", "ndpctl", "ndpctl peer", "ndpctl set", "ndpctl set --role"]
    others += [f"ndpipe {group}" for group in GROUPS]
    others += [f"ndpipe train --{name}" for name in ("method", "compress", "format", "device")]
    others += ["ndpipe label --fit", "ndpipe cluster add --role", "ndpiped --role"]
    text = ""
    for program, *words in [*map(str.split, others), *ndpipe_commands(tmp_path)]:
        offered = run([program, "--complete", *words], tmp_path).stdout.split()
        text += f"{' '.join([program, *words])}: {' '.join(offered)}\n"
    assert_golden("completions.txt", text)


@pytest.mark.parametrize("program", WRONG)
def test_wrong_usage(program, tmp_path):
    cases = WRONG[program].replace("\n", ";").split(";")
    commands = [[program, *case.split()] for case in cases]
    assert_golden(f"wrong-usage/{program}.txt", transcript(commands, tmp_path))
