"""A labelled photo and the path of its sidecar, for the tests of XMP."""

import pytest
from support.models import write_opinionated
from support.pictures import write_photo


@pytest.fixture(scope="module")
def sure_of_tabby(tmp_path_factory):
    return write_opinionated(tmp_path_factory.mktemp("sure"), {281: 0.8, 1: 0.2})


@pytest.fixture
def photo(ndpipe, sure_of_tabby, tmp_path):
    ndpipe.model = sure_of_tabby
    ndpipe("label", write_photo(tmp_path / "photos/a.jpg"))
    return tmp_path / "photos/a.jpg"


@pytest.fixture
def sidecar(photo):
    return photo.with_name("a.jpg.xmp")
