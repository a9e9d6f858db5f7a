import tarfile

import pytest
from support.programs import Ndpipe


@pytest.fixture(scope="session")
def sets(data, tmp_path_factory):
    """A catalog with ResNet-50's features of the real photos, and their folders by name."""
    work = tmp_path_factory.mktemp("sets")
    with tarfile.open(data / "cifar100.tar.gz") as archive:
        archive.extractall(work)
    folders = {
        "flowers": data / "flowers",
        "cifar100": work / "cifar100",
        "scenes": data / "scenes",
    }
    ndpipe = Ndpipe(work / "state", "microsoft/resnet-50")
    with ndpipe.start("label", *folders.values()) as process:
        problems = process.communicate()[1]
    assert process.returncode == 0, problems
    return ndpipe.state, folders
