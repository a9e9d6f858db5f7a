"""The review page in headless Chromium."""

import os
from pathlib import Path

from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from .agents import wait_for

DESKTOP, PHONE = (1360, 860), (360, 780)


class Browser:
    def __init__(self):
        options = webdriver.ChromeOptions()
        options.binary_location = "/usr/bin/chromium"
        # It resolves no name, so that it can reach nothing but the agent.
        options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        for flag in ("headless=new", "no-sandbox", "disable-dev-shm-usage", "disable-gpu"):
            options.add_argument(f"--{flag}")
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        self.driver = webdriver.Chrome(options, webdriver.ChromeService("/usr/bin/chromedriver"))
        self.run = self.driver.execute_script

    def __enter__(self):
        return self

    def __exit__(self, *problem):
        self.driver.quit()

    def resize(self, size):
        metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": 1}
        metrics["mobile"] = size == PHONE
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def sign_in(self, web, size=DESKTOP):
        self.resize(size)
        self.driver.get(web.url + "/sign-in")
        self.find("#token").send_keys(web.token, Keys.ENTER)
        self.loaded("Newest photos")

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def click(self, selector, text):
        elements = self.driver.find_elements(By.CSS_SELECTOR, selector)
        next(one for one in elements if text in one.text).click()

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return self.run(script, selector)

    def shows(self, selector, text):
        wait_for(lambda: any(text in shown for shown in self.texts(selector)))

    def press(self, *keys, shift=False):
        actions = webdriver.ActionChains(self.driver, duration=0)
        actions = actions.key_down(Keys.SHIFT) if shift else actions
        actions.send_keys(*keys).key_up(Keys.SHIFT).perform()

    def loaded(self, title):
        self.shows("#title", title)
        wait_for(lambda: self.texts("#end") != ["Loading…"])

    def search(self, label):
        self.press("/", label, Keys.ENTER)
        self.loaded(label)

    def cards(self):
        """Each one's path, label, and score."""
        return self.run("""return [...document.querySelectorAll(".card")].map(card => [card.title,
            ...[".name", ".score"].map(part => card.querySelector(part).textContent)])""")

    def pictures_loaded(self):
        script = """return [...document.querySelectorAll(".card img")]
            .filter(image => image.checkVisibility({contentVisibilityAuto: true}))
            .filter(image => image.getBoundingClientRect().top < innerHeight)
            .map(image => image.naturalWidth)"""
        wait_for(lambda: all(self.run(script)))

    def complaints(self):
        """Exceptions, breaches of the content policy, and requests that failed."""
        return [entry["message"] for entry in self.driver.get_log("browser")]

    def snap(self, name):
        """Check that nothing overflows. A picture goes in the folder $NDPIPE_SCREENSHOTS."""
        self.pictures_loaded()
        assert self.run("""return visualViewport.width + 1 >= Math.max(
            document.documentElement.scrollWidth,
            ...[...document.querySelectorAll("#dock *")]
                .map(e => e.getBoundingClientRect().right))""")
        if folder := os.environ.get("NDPIPE_SCREENSHOTS"):
            self.driver.save_screenshot(Path(folder) / f"{name}.png")
