"""The review page, as a user works it."""

import shutil
from pathlib import Path

import pytest
from selenium.webdriver.common.keys import Keys
from support.agents import wait_for
from support.browsers import PHONE, Browser
from support.programs import Ndpipe
from support.web import SCRIPT_NAME, serving
from support.worlds import World


@pytest.fixture(scope="module")
def chromium():
    with Browser() as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    yield chromium
    chromium.driver.get("about:blank")
    chromium.complaints()


def taught(web):
    rows = web.agent.ndpipe("export", "--taught", "--format", "csv").out.splitlines()[1:]
    return sorted(tuple(row.split(",")[:2]) for row in rows)


def test_signing_in_and_out(browser, web):
    browser.resize(PHONE)
    browser.driver.get(web.url)
    browser.find("#token").send_keys("wrong", Keys.ENTER)
    wait_for(lambda: browser.run("return document.getElementById('refusal')?.hidden === false"))
    browser.snap("phone-sign-in")
    browser.sign_in(web)
    browser.click("button", "Sign out")
    browser.shows("label", "token")
    browser.driver.get(web.url)
    assert not browser.cards()


def test_names_and_labels_stay_text(browser, web):
    label = "</span><script>document.title=2</script><img src=x onerror=alert(2)>"
    photo = next(photo for photo in web.photos() if photo["path"].endswith(SCRIPT_NAME))
    web.teach(label, [photo], head="markup")
    browser.sign_in(web)
    assert SCRIPT_NAME in browser.texts(".card .file")
    browser.driver.get(web.url + "/?teach=markup")
    browser.shows("#labels a", label)
    browser.click("#labels a", "</span>")
    browser.loaded(label)
    assert browser.cards() == [[photo["path"], label, "taught"]]
    browser.press(Keys.RIGHT, " ", "c")
    browser.shows("#notice", label)
    browser.press(" ", "v")
    browser.shows("#facts", SCRIPT_NAME)
    browser.snap("markup")
    assert browser.driver.title == f"{label} – NDPipe"  # noqa: RUF001
    assert browser.run("return [document.scripts.length, document.images.length]") == [1, 2]
    assert not browser.complaints()


def test_the_keys_teach_and_undo(browser, ndpipe, library):
    with serving(ndpipe, library) as web:
        browser.sign_in(web)
        paths = [path for path, _, _ in browser.cards()]
        browser.press(Keys.RIGHT)
        browser.press(Keys.RIGHT, Keys.RIGHT, shift=True)
        browser.shows("#selected", "3 selected")
        browser.press("l", "cat", Keys.ENTER)
        first = sorted((path, "cat") for path in paths[:3])
        wait_for(lambda: taught(web) == first)
        browser.shows("#notice", "Taught “cat” for 3 photos")

        browser.press(" ", Keys.RIGHT, " ", "l", "dog", Keys.ENTER)
        second = [(path, "cat") for path in paths[:2]] + [(path, "dog") for path in paths[2:4]]
        wait_for(lambda: taught(web) == sorted(second))
        wait_for(lambda: [card[1] for card in browser.cards()[:4]] == ["cat", "cat", "dog", "dog"])
        browser.press("x", "u", "u")
        wait_for(lambda: taught(web) == first)

        browser.press(Keys.RIGHT, "c")
        wait_for(lambda: (paths[4], browser.cards()[4][1]) in taught(web))
        browser.press("s")
        browser.loaded("Similar")
        assert browser.cards()[0][0] == paths[4]
        browser.driver.back()
        browser.loaded("Newest")
        assert not browser.complaints()
    browser.shows("#stores", "not answering")


def test_a_correction_hides_what_a_single_label_head_predicts(browser, ndpipe, library):
    with serving(ndpipe, library) as web:
        browser.sign_in(web)
        browser.press("t")
        browser.shows("#outcome", "First confirm or correct")
        web.teach("oops", web.photos()[1:])
        web.post("train")
        browser.driver.refresh()
        browser.loaded("Newest")
        browser.press(Keys.RIGHT, "l", "rose", Keys.ENTER)
        wait_for(lambda: browser.cards()[0][1:] == ["rose", "taught"])


def test_more_photos_come_as_one_scrolls(browser, ndpipe, library):
    World(ndpipe).add("any", 150)
    with serving(ndpipe, library, "--library", "/generated") as web:
        browser.sign_in(web)
        assert len(browser.cards()) == 60
        wait_for(lambda: browser.run("scrollTo(0, 1e6)") or browser.texts("#end") == ["156 photos"])
        browser.shows(".absent", "No picture")


def test_a_phone_can_teach_and_train(browser, web):
    browser.sign_in(web, PHONE)
    for colour in ("red", "blue"):
        for card in browser.driver.find_elements("css selector", f".card[title*='/{colour}/']"):
            browser.run("arguments[0].scrollIntoView({block: 'center'})", card)
            card.click()
        browser.find("#correction").send_keys(colour)
        browser.click("button", "Correct")
        browser.shows("#notice", f"Taught “{colour}” for 8 photos")
    browser.click("#panes button", "Model")
    browser.shows("#standing", "16 examples taught")
    browser.find("#train").click()
    browser.shows("#versions", "in use")
    browser.click("#panes button", "Labels")
    browser.click("#labels a", "blue")
    browser.loaded("blue")
    assert browser.find(".card").is_displayed()
    assert not browser.complaints()


def test_correcting_real_flowers_changes_the_labels(browser, data, tmp_path, figure):
    """The folders' names play the user, who knows each flower."""
    library = shutil.copytree(data / "flowers/test", tmp_path / "flowers")
    kinds = sorted(folder.name for folder in library.iterdir())

    def kind_of(path):
        return Path(path).parent.name

    def shown():
        return [path for path, _, _ in browser.cards()]

    def correct(paths):
        for kind in sorted(set(map(kind_of, paths))):
            for place, path in enumerate(shown(), 1):
                if path in paths and kind_of(path) == kind:
                    browser.run(f"document.querySelector('.card:nth-child({place})').click()")
            browser.snap("selected")
            browser.press("l", kind, Keys.ENTER)
            browser.shows("#notice", f"Taught “{kind}”")

    with serving(Ndpipe(tmp_path / "state", "timm/resnet18.a1_in1k"), library) as web:
        web.agent.ndpipe("teach", "--kind", "classes")  # each flower is of exactly one kind
        browser.sign_in(web)
        browser.search("sunflowers")
        assert not browser.cards()
        browser.snap("nothing")
        browser.search("daisy")
        mistaken = [path for path in shown() if kind_of(path) != "daisy"]
        browser.snap("search")
        correct(shown()[:12] + mistaken[::2])
        # With so few examples the gate may hold a version back, and the user then teaches more.
        for version in range(1, 6):
            browser.click("#views a", "Worth teaching")
            browser.loaded("Worth")
            correct(shown()[:40])
            browser.press("t")
            browser.shows("#outcome", f"Version {version}")
            browser.shows("#versions", f"v{version}")
            if version > 1 and "relabelled" in browser.texts("#outcome")[0]:
                break

        browser.click("#views a", "Newest")
        wait_for(lambda: browser.run("scrollTo(0, 1e6)") or browser.texts("#end") == ["300 photos"])
        untaught = {path: name for path, name, score in browser.cards() if score != "taught"}
        right = {path for path, name in untaught.items() if name == kind_of(path)}
        mistaken = untaught.keys() & mistaken
        figure(
            f"review page: {len(right)} of {len(untaught)} untaught flowers show their kind, with"
            f" {len(mistaken & right)} of the {len(mistaken)} that were taken for daisies"
        )
        assert len(right) > 0.7 * len(untaught) and len(mistaken & right) > len(mistaken) / 2 > 2
        browser.run("scrollTo(0, 0)")
        browser.find("#untaught").click()
        browser.search("sunflowers")
        assert set(shown()) < untaught.keys()
        assert set(kinds) <= set(browser.texts("#labels a span"))
        browser.snap("trained")
        browser.press(Keys.RIGHT, "v")
        wait_for(lambda: browser.run("return document.getElementById('picture').naturalWidth"))
        browser.snap("viewer")
        browser.press(Keys.ESCAPE, " ")
        browser.resize(PHONE)
        for pane in ("Photos", "Labels", "Model"):
            browser.click("#panes button", pane)
            browser.snap(f"phone-{pane.lower()}")
        assert not browser.complaints()
