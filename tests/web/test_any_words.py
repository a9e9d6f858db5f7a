"""An image-text model over HTTP and on the page: any words, and the vocabulary's labels."""

import base64
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from selenium.webdriver.common.keys import Keys
from support.agents import wait_for
from support.browsers import PHONE, Browser
from support.programs import Ndpipe, preload
from support.siglip import write_colour_photos
from support.vocabularies import use_vocabulary
from support.web import serving
from support.words import start_catalog, stems, tokenizer_held

QUERIES = ["rouge", "grün", "青", "magenta", "cyan", "red blue", "a lazy fox", "yellow green"]


@pytest.fixture(scope="module")
def reader(tmp_path_factory, tiny_siglip):
    """One agent for the module. Tests that teach do so in a catalog of their own."""
    root = tmp_path_factory.mktemp("words")
    ndpipe = Ndpipe(root / "state", tiny_siglip)
    start_catalog(ndpipe)
    with serving(ndpipe, write_colour_photos(root / "photos")) as client:
        yield client


@pytest.fixture
def own(tmp_path, tiny_siglip):
    ndpipe = Ndpipe(tmp_path / "state", shutil.copytree(tiny_siglip, tmp_path / "model"))
    return start_catalog(ndpipe)


@pytest.mark.parametrize(
    ("words", "found"),
    [
        ("rouge", ["red", "corner"]),
        ("  ROUGE\t", ["red", "corner"]),
        ("gru\u0308n", ["green"]),
        ("青", ["blue"]),
        ("magenta", ["magenta"]),
        ("a lazy fox", []),
    ],
)
def test_any_words_find_what_the_command_finds(reader, words, found):
    reply = reader.get("search", label=words).json()
    assert stems(reply["photos"]) == found and "notice" not in reply
    assert reply["photos"] == reader.agent.ndpipe("search", words.strip()).rows


def test_the_cut_off_and_the_pages(reader):
    every = reader.photos(label="rouge", min_score=0)
    assert len(every) == 7
    assert [x for x in every if x["match"] >= 0.4] == reader.photos(label="rouge")
    between = (every[0]["match"] + every[1]["match"]) / 2
    assert reader.photos(label="rouge", min_score=between) == every[:1]
    pages = [
        reader.get("search", label="rouge", min_score=0, limit=3, offset=offset).json()
        for offset in (0, 3, 6)
    ]
    assert [page["more"] for page in pages] == [True, True, False]
    assert [photo for page in pages for photo in page["photos"]] == every


def test_labels_only_gives_the_photos_that_the_list_counts(reader):
    listed = reader.get("labels").json()
    assert {label["name"] for label in listed["labels"]} == {"red", "yellow", "blue", "green"}
    for label in listed["labels"]:
        query = {"label": label["name"], "min_score": listed["min_score"], "labels_only": 1}
        assert len(reader.photos(**query)) == label["photos"]
    assert reader.photos(label="rouge", labels_only=1) == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "takes 1 to 1024 bytes"),
        (" \t ", "has no words"),
        ("x" * 1025, "takes 1 to 1024 bytes"),
        ("red " * 100, "too long"),
        (b"caf\xe9", "not valid UTF-8"),
    ],
    ids=["empty", "blank", "bytes", "tokens", "latin-1"],
)
def test_words_that_cannot_be_read_are_refused(reader, words, message):
    assert message in reader.get("search", label=words, status=400).json()["error"]


def test_photoprism_gets_the_labels_with_their_categories(reader):
    def labels(name):
        content = base64.b64encode((reader.agent.library / f"{name}.jpg").read_bytes()).decode()
        reply = reader.post("vision/labels", {"images": [f"data:image/jpeg;base64,{content}"]})
        return [(x["name"], x["categories"]) for x in reply.json()["result"]["labels"]]

    assert labels("red") == labels("corner") == [("red", ["warm", "colour"])]
    assert labels("green") == [("green", [])]
    assert labels("magenta") == []


def test_taught_labels_win(own, colours):
    with serving(own, colours) as web:
        photos = {stems([photo])[0]: photo for photo in web.photos()}
        web.teach("rouge", [photos["blue"]])
        web.teach("rouge", [photos["corner"]], negative=True)
        assert stems(web.photos(label="rouge")) == ["blue", "red"]
        web.teach("other", [photos["red"], photos["corner"], photos["yellow"]])
        web.teach("rouge", [photos["cyan"]])
        own("train", "--force")
        assert set(stems(web.photos(label="rouge", min_score=0.9))) == {"blue", "cyan"}


def test_a_slow_first_text_holds_up_nothing_else(own, colours, tmp_path):
    own("label", colours)
    expected = [own("search", words).rows for words in QUERIES]
    env = preload("obstacles", HOLD_TOKENIZER=tmp_path / "hold")
    with serving(own, colours, env=env) as web, ThreadPoolExecutor(16) as pool:
        with tokenizer_held(tmp_path / "hold") as await_held:
            first = [pool.submit(web.photos, label=words) for words in QUERIES[:3]]
            await_held()
            assert len(web.photos()) == 7 and stems(web.photos(label="blue")) == ["blue"]
            web.post("label", (colours / "red.jpg").read_bytes())
            for route in "photos/1/thumbnail", "status", "labels", "/healthz":
                web.get(route)
            assert not any(search.done() for search in first)
        assert [search.result() for search in first] == expected[:3]
        assert list(pool.map(lambda words: web.photos(label=words), 4 * QUERIES)) == 4 * expected


def test_a_damaged_tokenizer_is_named_and_labels_are_still_found(own, colours):
    own("label", colours)
    with serving(own, colours) as web:
        tokenizer = own.model / "tokenizer.model"
        sound = tokenizer.read_bytes()
        tokenizer.write_bytes(b"\xff" * 100)
        assert "tokenizer is damaged" in web.get("search", label="青", status=500).json()["error"]
        assert stems(web.photos(label="blue")) == ["blue"]
        tokenizer.write_bytes(sound)
        assert stems(web.photos(label="青")) == ["blue"]


def test_the_page(own, colours, ndpipe, library):
    def shown():
        return [(path.rpartition("/")[2], name) for path, name, _ in browser.cards()]

    use_vocabulary(own, "red\nrouge\nblue\n", "--model", own.model)
    with Browser() as browser:
        with serving(own, colours) as web:
            browser.sign_in(web)
            assert "any words" in browser.find("#search").get_attribute("placeholder")
            caption = browser.texts(".card[title$='/red.jpg'] :is(.name, .others)")
            assert sorted(caption) == ["red", "rouge"]

            browser.search("magenta")
            match = f"{web.photos(label='magenta')[0]['match']:.0%} match"
            assert browser.cards() == [[str(colours / "magenta.jpg"), "No label", match]]
            browser.press(Keys.RIGHT, "c")
            wait_for(lambda: browser.cards()[0][1:] == ["magenta", "taught"])
            browser.press("u")
            wait_for(lambda: browser.cards()[0][1:] == ["No label", match])

            browser.search("a lazy fox")
            browser.shows("#end", "No photo matches “a lazy fox”")
            assert not browser.find("#advice").is_displayed()
            browser.click("#labels a", "rouge")
            browser.loaded("rouge")
            assert shown() == [("red.jpg", "rouge")]
            browser.search("rouge")
            wait_for(lambda: shown() == [("red.jpg", "rouge"), ("corner.jpg", "red")])
            browser.snap("words")
            browser.press(Keys.RIGHT, Keys.RIGHT, "x")
            browser.shows("#notice", "Ruled out “rouge”")
            browser.driver.refresh()
            browser.loaded("rouge")
            assert shown() == [("red.jpg", "rouge")]
            assert not browser.complaints()
            browser.search("red " * 40 + "red")
            browser.shows("#end", "The text is too long")
            browser.driver.get("about:blank")

        with serving(ndpipe, library) as web:
            reply = web.get("search", label="a dog on the beach").json()
            assert reply["photos"] == [] and "'ndpipe model use " in reply["notice"]
            assert "notice" not in web.get("search", label="tabby").json()
            browser.sign_in(web, PHONE)
            browser.search("a dog on the beach")
            assert reply["notice"] in browser.find("#advice").text
            browser.snap("phone-no-text")
            browser.search("tabby")
            assert not browser.find("#advice").is_displayed()
