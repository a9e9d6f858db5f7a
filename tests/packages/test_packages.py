"""The Debian packages, and `make run`, on a system that has nothing else."""

import json
import os
import re
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import constants
from support.pictures import SAMPLES, write
from support.programs import BUILD, ROOT, Ndpipe, make

SECURITY = "deb http://deb.debian.org/debian-security bookworm-security main\n"
APT = "apt-get -y -qq --no-install-recommends"


class System:
    """A root from debootstrap. It sees none of this machine's devices, and can load no module."""

    def __init__(self, root):
        self.root = root

    def __call__(self, script, code=0):
        command = ["unshare", "--pid", "--kill-child", f"--mount-proc={self.root}/proc"]
        command += ["setpriv", "--bounding-set=-sys_module", "chroot", self.root]
        env = {key: os.environ[key] for key in os.environ if re.match("HF_END|.*_proxy", key)}
        env |= {"PATH": "/usr/sbin:/usr/bin", "HOME": "/root", "DEBIAN_FRONTEND": "noninteractive"}
        done = subprocess.run(
            [*command, "bash", "-ec", script], capture_output=True, text=True, env=env
        )
        assert done.returncode == code, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    def rows(self, script):
        return [json.loads(line) for line in self(f"{script} --format jsonl").splitlines()]

    def files(self):
        """Whatever has the project's name."""
        return self("find / -xdev -path /given -prune -o -iname '*ndp[ic]*' -print").split()


@pytest.fixture(scope="module")
def packages():
    done = make("deb")
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return sorted((BUILD / "deb").glob("*.deb"))


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    if os.geteuid():
        pytest.skip("debootstrap needs root")
    root = tmp_path_factory.mktemp("debootstrap")
    root.chmod(0o755)
    subprocess.run(["debootstrap", "--variant=minbase", "bookworm", root], check=True)
    write(root / "etc/apt/sources.list.d/security.list", SECURITY.encode())
    shutil.copy("/etc/hosts", root / "etc")
    System(root)("apt-get update -qq")
    return root


@pytest.fixture
def system(pristine, tmp_path):
    subprocess.run(["cp", "-a", pristine, tmp_path / "root"], check=True)
    (tmp_path / "root/given/next").mkdir(parents=True)
    return System(tmp_path / "root")


def hand_over(system, packages):
    """The packages go in /given, and copies with a higher version in /given/next."""
    for package in packages:
        shutil.copy(package, system.root / "given")
    system("""cd /given; for package in *.deb; do
        dpkg-deb -R $package unpacked
        sed -i 's/^Version: .*/&+1/; s/ndpipe[a-z-]* (= [^)]*/&+1/' unpacked/DEBIAN/control
        dpkg-deb -Znone -b unpacked next; rm -r unpacked; done""")


def test_the_changelog_has_the_programs_version():
    version = subprocess.check_output([BUILD / "bin/ndpiped", "--version"], text=True).split()[1]
    assert (ROOT / "debian/changelog").read_text().startswith(f"ndpipe ({version}) ")


@pytest.mark.long
def test_lintian_finds_no_error(packages, figure):
    assert {"ndpipe", "ndpipe-dkms"} <= {package.name.split("_")[0] for package in packages}
    command = ["lintian", "--allow-root", "--fail-on", "error", *(BUILD / "deb").glob("*.changes")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    figure(f"lintian: {done.stdout.splitlines() or 'nothing'}")


@pytest.mark.long
def test_install_label_upgrade_remove_and_purge(system, packages, ndpipe):
    hand_over(system, [package for package in packages if "dkms" not in package.name])
    ndpipe("model", "pull", "microsoft/resnet-50")
    model = Path(constants.HF_HUB_CACHE) / "models--microsoft--resnet-50"
    revision = (model / "refs/main").read_text().strip()
    shutil.copytree(model / "snapshots" / revision, system.root / "opt/model")
    (system.root / "srv/photos").mkdir()
    shutil.copy(SAMPLES / "LadyBird.jpg", system.root / "srv/photos")
    subprocess.run(["convert", SAMPLES / "Dune.jpg", system.root / "srv/photos/a.png"], check=True)

    system(f"{APT} install /given/*.deb curl; chmod -R a+rX /opt/model")
    assert {
        "/etc/ndpipe/ndpiped.conf",
        "/usr/lib/systemd/system/ndpiped.service",
        "/usr/lib/udev/rules.d/90-ndpipe.rules",
        "/usr/share/bash-completion/completions/ndpctl",
        "/usr/share/man/man1/ndpipe-model-use.1.gz",
        "/usr/share/man/man8/ndpiped.8.gz",
    } <= set(system.files())

    # As the unit starts it.
    status = system("""cd /etc/ndpipe
        printf 'library = /srv/photos\\nmodel = /opt/model\\n' >>ndpiped.conf
        $(sed -n 's/^ExecStart=//p' /lib/systemd/system/ndpiped.service) &
        until ndpipe status --format jsonl | grep -q '"scans": 1'; do kill -0 $!; sleep 1; done
        token=$(cat /var/lib/ndpipe/http-token)
        curl -sSf -H "Authorization: Bearer $token" 127.0.0.1:7434/api/v1/status
        kill $!; wait $!""")
    assert json.loads(status)["photos"] == 2
    assert system.rows("ndpipe search beetle")[0]["labels"][0]["name"] == "ladybug"
    system("ndpipe teach ours /srv/photos/a.png")
    rows = system.rows("ndpipe export --labels")

    system(f"{APT} install /given/next/*.deb; ndpipe check")
    assert system("dpkg-query -Wf '${Version}' ndpipe").endswith("+1")
    assert system.rows("ndpipe export --labels") == rows
    assert "/opt/model" in system("cat /etc/ndpipe/ndpiped.conf")

    system(f"{APT} remove ndpipe; test -f /var/lib/ndpipe/catalog.db")
    assert not [file for file in system.files() if file.startswith("/usr")]
    system(f"{APT} install /given/next/*.deb")
    assert system.rows("ndpipe export --labels") == rows

    system("ndpipe teach dune /srv/photos/a.png")
    system(f"{APT} purge 'ndpipe*'; test -f /srv/photos/a.png")
    assert "/srv/photos/a.png,dune," in system("cat /var/backups/ndpipe-taught-*.csv")
    system("rm /var/backups/ndpipe-taught-*.csv")
    assert system.files() == []


@pytest.mark.long
def test_dkms_builds_for_both_kernels(system, packages):
    hand_over(system, [package for package in packages if "dkms" in package.name])
    system(f"{APT} install linux-headers-amd64 linux-headers-6.12-amd64")
    for folder in ("/given", "/given/next"):
        system(f"{APT} install {folder}/*.deb")
        built = re.findall(r"^ndpipe/.*, (6\.\d+)\..*: installed$", system("dkms status"), re.M)
        assert sorted(built) == ["6.1", "6.12"]
    for module in system("ls /lib/modules/*/updates/dkms/ndpipe.ko*").split():
        assert system(f"modinfo -F vermagic {module}").split()[0] == module.split("/")[3]
    system(f"{APT} purge ndpipe-dkms")
    assert system.files() == []


def lend_default_model(system, state):
    """Spare it 1.5 GB and the vocabulary's vectors. It still has to download the tokenizer."""
    ndpipe, cache = Ndpipe(state), system.root / "root/.cache"
    ndpipe("label", SAMPLES / "LadyBird.jpg")
    snapshot = Path(ndpipe("model", "inspect").rows[0]["folder"])
    model = cache / "huggingface/hub" / snapshot.parents[1].name
    shutil.copytree(snapshot.parents[1], model, symlinks=True)
    (model / "snapshots" / snapshot.name / "tokenizer.model").resolve().unlink()
    own = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    shutil.copytree(own / "ndpipe/computed", cache / "ndpipe/computed")


@pytest.mark.long
def test_a_clone_passes_make_run(system, tmp_path):
    lend_default_model(system, tmp_path / "state")
    subprocess.run(["git", "clone", "-q", "--bare", ROOT, system.root / "given/git"], check=True)
    # Whatever this machine trusts, in case it reaches the models through a mirror.
    trusted = Path(ssl.get_default_verify_paths().cafile).read_bytes()
    write(system.root / "usr/local/share/ca-certificates/outside.crt", trusted)
    shown = system(f"{APT} install git make; git clone -q file:///given/git a; make -C a run")
    assert f"{SAMPLES}/LadyBird.jpg\n      ladybug" in shown
