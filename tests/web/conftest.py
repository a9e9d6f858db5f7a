import pytest
from support.pictures import write, write_photo, write_tints
from support.programs import BUILD, Ndpipe
from support.web import SCRIPT_NAME, serving


@pytest.fixture(scope="module")
def web(tmp_path_factory, tiny):
    """One agent for a module, under ASan. Tests that share it teach heads of their own."""
    root = tmp_path_factory.mktemp("web")
    write_tints(root / "photos", ("blue", "lime", "red"), 8)
    write_photo(root / "photos" / SCRIPT_NAME, 1)
    write_photo(root / "photos/caf\udce9.jpg", 2)
    write(root / "photos/empty.jpg", b"")
    ndpipe = Ndpipe(
        root / "state", tiny, BUILD / "asan/bin/ndpipe"
    )  # which rounds as the agent does
    with serving(ndpipe, root / "photos", flavour="asan") as client:
        yield client
