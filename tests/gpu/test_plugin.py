"""What can be shown of the real CUDA plug-in with no card."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from oracles.test_models import MODELS
from support.programs import BUILD, ROOT

PLUGIN = BUILD / "libexec/ndpipe/ndpipe-cuda.so"
pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no CUDA toolkit")


def test_every_kernel_compiles_for_each_architecture_with_no_spills(figure):
    sources = sorted((ROOT / "kernels/cuda").glob("*.cu"))
    kernels = sum(source.read_text().count("__global__") for source in sources)
    logs = "".join((BUILD / f"plugin/kernels/cuda/{s.name}.o.log").read_text() for s in sources)
    for architecture in (75, 80, 86, 89, 90):
        assert logs.count(f"for 'sm_{architecture}'") == kernels
    spills = re.findall(r"(\d+) bytes spill stores, (\d+) bytes spill loads", logs)
    assert spills == [("0", "0")] * 5 * kernels
    most = max(map(int, re.findall(r"Used (\d+) registers", logs)))
    figure(f"{kernels} CUDA kernels for 5 architectures: no spills, at most {most} registers")


@pytest.mark.parametrize("name", MODELS)
def test_the_libraries_accept_every_descriptor(name, figure):
    done = subprocess.run([BUILD / "tests/descriptors", name], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    convolutions, products, attentions = map(int, done.stdout.split())
    assert convolutions and products and bool(attentions) == ("resne" not in name)
    figure(f"{name}: cuDNN accepts {convolutions} convolutions, cuBLASLt {products} products")


def test_it_loads_and_says_why_it_cannot_run(ndpipe, library):
    env = {"NDPIPE_GPU_PLUGIN": PLUGIN, "CUDA_VISIBLE_DEVICES": ""}
    assert "CUDA says: " in ndpipe("label", library, "--device", "cuda", env=env, code=1).err
    assert "on the CPU" in ndpipe("label", library, env=env).err
    for program in ("ndpipe", "ndpiped"):
        needed = subprocess.check_output(["ldd", BUILD / "bin" / program], text=True)
        assert not re.search("cuda|cudnn|cublas|nvjpeg", needed)


def test_the_bundle_catches_two_swapped_photos(monkeypatch):
    """Even with a model that gives all photos much the same features."""
    monkeypatch.syspath_prepend(ROOT / "tools")
    from gpu_check.check import compare

    expected = 1 + np.random.default_rng(0).normal(0, 0.01, (12, 2048))
    got = np.tile(expected, (3, 1)).astype(np.float16).astype(np.float32)
    assert compare(got, expected).good
    got[[14, 15]] = got[[15, 14]]
    swapped = compare(got, expected)
    assert swapped.least_cosine > 0.999 and swapped.strays == 2 and not swapped.good


@pytest.mark.long
def test_the_bundle_runs_by_itself(can_mount, tmp_path, figure):
    """With no network and no checkout, and the double in place of a card."""
    subprocess.run([sys.executable, "-m", "gpu_check.pack"], cwd=ROOT / "tools", check=True)
    bundle = BUILD / "gpu-check.tar.xz"
    assert bundle.stat().st_size < 55e6
    subprocess.run(["tar", "-xf", bundle], cwd=tmp_path, check=True)
    double = shutil.copy(BUILD / "tests/gpu-double.so", tmp_path)
    script = f'mount -t tmpfs none {ROOT}; exec "$@"'
    command = ["unshare", "--map-root-user", "--mount", "--net", "sh", "-ec", script, "sh"]
    command += [sys.executable, "gpu-check/check.py", "--rehearse"]
    env = os.environ | {"NDPIPE_GPU_PLUGIN": double, "DOUBLE_CLAIMED": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "a rehearsal" in done.stdout and "photos/s" not in done.stdout
    figure(f"the GPU bundle is {bundle.stat().st_size / 1e6:.1f} MB")
