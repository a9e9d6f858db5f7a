"""What a download fetches, how it bears a busy hub, and whose cache it fills."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from email.utils import formatdate
from pathlib import Path

import pytest
from safetensors.numpy import load_file, save_file
from support.hub import COMMIT
from support.programs import AS_NOBODY, BUILD, preload

NAME = "owner/tiny"
SNAPSHOT = f"hub/models--owner--tiny/snapshots/{COMMIT}"
INDEX = "model.safetensors.index.json"
OFFLINE = {"HF_HUB_OFFLINE": "1"}
NOBODY = 65534


@pytest.fixture
def siglip_hub(hub, tiny_siglip):
    hub.files = {path.name: path.read_bytes() for path in tiny_siglip.iterdir()}
    return hub


@pytest.fixture
def pull(ndpipe, hub, tmp_path):
    """Pull without really sleeping. Gives the messages, and the seconds of each wait."""

    def run(code=0, **env):
        log = tmp_path / "sleeps"
        log.write_text("")
        env = hub.env | preload("obstacles", SLEEP_LOG=log) | env
        messages = ndpipe("model", "pull", NAME, code=code, env=env).err
        return messages, [int(line) for line in log.read_text().split()]

    return run


def fetched(hub):
    return {path.rsplit("/", 1)[1] for method, path, _ in hub.requests if method == "GET"}


def shard(hub, folder):
    """Split the hub's weights into two files, and return their names."""
    (folder / "whole").write_bytes(hub.files.pop("model.safetensors"))
    tensors = load_file(folder / "whole")
    names = [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)]
    places = {tensor: names[i % 2] for i, tensor in enumerate(tensors)}
    for name in names:
        save_file({key: tensors[key] for key in tensors if places[key] == name}, folder / name)
        hub.files[name] = (folder / name).read_bytes()
    hub.files[INDEX] = json.dumps({"weight_map": places}).encode()
    return names


def test_the_first_label_fetches_shards_and_tokenizer(ndpipe, siglip_hub, colours, tmp_path):
    hub, ndpipe.model = siglip_hub, NAME
    shard(hub, tmp_path)
    large = sum(len(hub.files[name]) for name in hub.files.keys() - {"config.json", INDEX})
    messages = ndpipe("label", colours, env=hub.env).err
    assert f"{NAME} needs a download of {large / 1000:.1f} kB" in messages.splitlines()[0]
    assert fetched(hub) == hub.files.keys()
    assert Path(ndpipe("search", "青", env=hub.env | OFFLINE).paths[0]).name == "blue.jpg"


@pytest.mark.parametrize("lacking", ["tokenizer.model", "spiece.model", "shard"])
def test_only_what_the_cache_lacks_is_fetched(lacking, ndpipe, siglip_hub, tmp_path):
    """transformers takes tokenizer.json, and so leaves a model without the file that we read."""
    hub = siglip_hub
    if lacking == "shard":
        lacking = shard(hub, tmp_path)[1]
    else:
        hub.files[lacking] = hub.files.pop("tokenizer.model")
    ndpipe("model", "pull", NAME, env=hub.env)
    link = hub.env["HF_HOME"] / SNAPSHOT / lacking
    link.resolve().unlink()
    link.unlink()
    hub.requests.clear()
    assert ndpipe("model", "list", env=hub.env).rows == []
    error = ndpipe("model", "inspect", NAME, code=1, env=hub.env | OFFLINE).err
    assert re.search(f"only partly downloaded: it lacks .*{lacking}.*HF_HUB_OFFLINE", error)
    ndpipe("model", "inspect", NAME, env=hub.env)
    assert fetched(hub) == {lacking}
    assert "needs a download" not in ndpipe("model", "pull", NAME, env=hub.env).err


@pytest.mark.parametrize("fault", ["no tokenizer", "not in a safetensors file", "not found"])
def test_an_unusable_model_is_refused_before_any_weights(fault, pull, siglip_hub, tmp_path):
    hub, names = siglip_hub, shard(siglip_hub, tmp_path)
    if fault == "not in a safetensors file":
        hub.files[INDEX] = json.dumps({"weight_map": {"a": "../../x.safetensors"}}).encode()
    else:
        del hub.files["tokenizer.model" if fault == "no tokenizer" else names[1]]
    assert fault in pull(code=1)[0]
    assert not fetched(hub) & set(names)


@pytest.mark.parametrize("method", ["HEAD", "GET"])
def test_a_busy_hub_is_given_the_time_that_it_asks_for(method, pull, hub):
    hub.failures[method] = [
        (429, {"Retry-After": 40}),
        (503, {}),
        (429, {"RateLimit": '"resolvers";r=0;t=55'}),
        (None, {}),
        (503, {"Retry-After": formatdate(time.time() + 500, usegmt=True)}),
    ]
    messages, waits = pull()
    assert waits[:4] == [40, 2, 55, 8] and 100 < waits[4] <= 500
    assert "429; trying again in 40 s" in messages


@pytest.mark.parametrize(
    ("failure", "waits", "message"),
    [
        ((500, {}), [1, 2, 4, 8, 16], "cannot download"),
        ((429, {"Retry-After": "-7"}), [1, 2, 4, 8, 16], "429"),
        ((429, {"Retry-After": "soon", "RateLimit": "t="}), [1, 2, 4, 8, 16], "429"),
        ((429, {"Retry-After": 7200}), [], "asks for a wait of 120 minutes"),
        ((429, {"RateLimit": f"t={10**30}"}), [], "asks for a wait of"),
        ((400, {}), [], "400"),
    ],
)
def test_waiting_ends(failure, waits, message, pull, hub):
    hub.failures["HEAD"] = [failure] * 10
    messages, waited = pull(code=1)
    assert waited == waits and message in messages.splitlines()[-1]


def test_a_hub_out_of_reach_is_told_at_once(pull, hub):
    hub.close()
    messages, waits = pull(code=1)
    assert waits == [] and "Without the internet" in messages


def test_where_the_token_comes_from(pull, hub, tmp_path):
    def sent(**env):
        hub.requests.clear()
        assert "hf_" not in pull(**env)[0]
        stored = [headers for _, path, headers in hub.requests if "/resolve/" not in path]
        assert stored and not any("Authorization" in headers for headers in stored)
        return hub.requests[0][2].get("Authorization")

    for place in "cache/token", "xdg/huggingface/token", "other":
        (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / place).write_text(f" hf_{place}\r\n")
    assert sent() == "Bearer hf_cache/token"
    assert sent(HF_HOME="", XDG_CACHE_HOME=tmp_path / "xdg") == "Bearer hf_xdg/huggingface/token"
    assert sent(HF_TOKEN_PATH=tmp_path / "other") == "Bearer hf_other"
    assert sent(HF_TOKEN_PATH=tmp_path / "other", HF_TOKEN="hf_own\n") == "Bearer hf_own"
    assert sent(HF_HUB_DISABLE_IMPLICIT_TOKEN="1") is None
    (tmp_path / "cache/token").write_text("hf_one\r\nHeader: two")
    assert sent() is None


def test_an_expired_login_does_not_stop_a_public_download(pull, hub):
    hub.env["HF_HOME"].mkdir()
    (hub.env["HF_HOME"] / "token").write_text("hf_old")
    hub.failures["HEAD"] = [(401, {})]
    assert "going on without it" in pull()[0]
    assert sum("Authorization" in headers for *_, headers in hub.requests) == 1


def test_a_model_is_carried_to_a_server_with_no_internet(ndpipe, siglip_hub, colours, tmp_path):
    """The steps in models.md."""
    ndpipe(
        "model", "pull", NAME, env=siglip_hub.env | {"HF_HUB_CACHE": tmp_path / "huggingface/hub"}
    )
    siglip_hub.close()
    script = """tar -cf model.tar huggingface; rm -r huggingface
        mkdir -p home/.cache && tar -xf model.tar -C home/.cache"""
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True)
    server = siglip_hub.env | {"HF_HOME": "", "XDG_CACHE_HOME": "", "HOME": tmp_path / "home"}
    ndpipe.model = NAME
    done = ndpipe("label", colours, env=server)
    assert "computing the vectors" in done.err
    assert Path(ndpipe("search", "rouge", env=server).paths[0]).name == "red.jpg"


def test_doctor_tries_the_text_tower_and_says_what_is_lacking(ndpipe, siglip_hub):
    def finding(code=0):
        rows = ndpipe("doctor", "--model", NAME, code=code, env=siglip_hub.env).rows
        return next(f"{row['result']}: {row['detail']}" for row in rows if row["test"] == "model")

    assert finding().startswith(f"warning: {NAME} is not downloaded yet")
    ndpipe("model", "pull", NAME, env=siglip_hub.env)
    assert finding() == f"ok: {NAME} loads, and reads text"
    tokenizer = siglip_hub.env["HF_HOME"] / SNAPSHOT / "tokenizer.model"
    tokenizer.write_bytes(b"damaged")
    assert re.match("failed: .*tokenizer.model: the file is damaged", finding(code=1))
    tokenizer.unlink()
    assert re.match("warning: .*lacks tokenizer.model.*model pull", finding())


@pytest.fixture
def service(siglip_hub, can_mount):
    """Runs ndpipe where /var/lib/ndpipe is the folder `state`, which belongs to nobody."""
    if os.geteuid():
        pytest.skip("only root can act for the service")
    with tempfile.TemporaryDirectory(prefix="ndpipe-") as name:
        work = Path(name)
        work.chmod(0o755)
        program, state = shutil.copy(BUILD / "bin/ndpipe", work), work / "lib/ndpipe"
        state.mkdir(0o750, parents=True)
        os.chown(state, NOBODY, NOBODY)

        def run(*words, user=(), code=0, **more):
            script = f'mount --bind {state.parent} /var/lib; umask 077; exec "$@"'
            env = siglip_hub.env | {"HF_HOME": "", "HOME": work / "root"} | more
            command = ["unshare", "--mount", "sh", "-ec", script, "sh", *user, program, *words]
            env |= {"PATH": os.environ["PATH"]}
            done = subprocess.run(command, capture_output=True, text=True, env=env)
            assert done.returncode == code, done.stderr
            return done

        run.state, run.work = state, work
        yield run


def test_roots_pull_fills_the_services_cache(service, siglip_hub, colours):
    token = service.work / "root/.cache/huggingface/token"
    token.parent.mkdir(0o700, parents=True)
    token.write_text("secret")
    siglip_hub.token = "secret"
    assert "into /var/lib/ndpipe/cache/" in service("model", "pull", NAME).stderr
    assert {path.lstat().st_uid for path in service.state.rglob("*")} == {NOBODY}
    siglip_hub.close()

    # With the user and the environment that the service's worker has.
    photos = shutil.copytree(colours, service.work / "photos")
    label = ("label", photos, "--model", NAME, "--state", "/var/lib/ndpipe")
    service(*label, user=AS_NOBODY, XDG_CACHE_HOME="/var/lib/ndpipe/cache")
    assert "blue.jpg" in service("search", "青").stdout
    assert NAME in service("model", "list", XDG_CACHE_HOME=service.work / "empty").stdout
    assert not token.with_name("hub").exists()


def test_root_keeps_its_own_cache_when_it_asks_to(service):
    service("model", "pull", NAME, HF_HOME=service.work / "chosen")
    service("model", "pull", NAME, "--state", service.work / "own")
    assert list(service.state.iterdir()) == []
    assert "root/.cache" in service("model", "inspect", NAME, **OFFLINE).stdout


def test_root_follows_no_link_out_of_the_services_cache(service):
    precious = service.work / "precious"
    precious.mkdir()
    precious.chmod(0o775)
    (service.state / "cache").symlink_to(precious)
    assert "Permission denied" in service("model", "pull", NAME, code=1).stderr
    assert list(precious.iterdir()) == []
