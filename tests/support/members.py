"""Driving tests/support/member.c. It needs nothing but the standard library, so guests use it."""

import json
import subprocess
import tempfile
from pathlib import Path

BUILD = Path(__file__).resolve().parents[2] / "build"


class Refused(Exception):
    def __init__(self, code, text):
        super().__init__(text)
        self.code = code


class Member:
    def __init__(self, folder, *peers, agent=False, flavour=""):
        command = ["setarch", "-R", BUILD / flavour / "tests/member", folder]
        self.errors = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [*command, "agent" if agent else "command", *peers],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
            text=True,
        )
        try:
            self.hear()
        except Refused:
            self.close()
            raise

    def close(self):
        if self.process.returncode is None:
            self.process.communicate(timeout=60)
            assert self.process.returncode == 0, self.log()

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def log(self):
        self.errors.seek(0)
        return self.errors.read()

    def tell(self, action, key=None, value=None, **fields):
        line = json.dumps({"do": action, "key": key, "value": value, **fields})
        print(line, file=self.process.stdin, flush=True)

    def hear(self):
        assert self.process.stdout
        line = self.process.stdout.readline()
        assert line, self.log()
        answer = json.loads(line)
        if answer["code"]:
            raise Refused(answer["code"], answer["error"])
        return answer["result"]

    def __call__(self, *arguments, **fields):
        self.tell(*arguments, **fields)
        return self.hear()

    def works(self, *arguments, **fields):
        try:
            self(*arguments, **fields)
        except Refused:
            return False
        return True

    def refusal(self, code, *arguments, **fields):
        """The message of an action that must fail with the errno `code`."""
        try:
            result = self(*arguments, **fields)
        except Refused as refused:
            assert refused.code == code, (refused.code, refused)
            return str(refused)
        raise AssertionError(f"it gave {result}")

    def call(self, name, role="both", times=1, **fields):
        return self("call", name=name, role=role, times=times, **fields)
