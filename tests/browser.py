"""The viewer's page in a real browser."""

import os
import shutil
import time

PATIENCE_SECONDS = 240  # a pipeline may compile its kernels on a busy machine
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-dev-shm-usage", "--mute-audio", "--no-first-run"),
    *("--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--autoplay-policy=no-user-gesture-required",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
]


def programs():
    """The paths of Chromium and its driver, each None where it is absent."""
    return shutil.which("chromium"), shutil.which("chromedriver")


class Page:
    """A browser window, with what tests do in it."""

    def __init__(self, *flags):
        from selenium import webdriver

        options = webdriver.ChromeOptions()
        options.binary_location, driver = programs()
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        for flag in [*FLAGS, *flags, *["--no-sandbox"] * is_root]:
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        self.driver = webdriver.Chrome(options, webdriver.ChromeService(driver))
        self.driver.set_script_timeout(PATIENCE_SECONDS)
        self.resize(1280, 800)

    def open(self, url):
        self.driver.get("about:blank")
        self.driver.get(url)

    def resize(self, width, height, scale=1):
        metrics = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def run(self, expression):
        """`$` finds an element and `$$` all, as in the browser's console."""
        names = "const $ = (s) => document.querySelector(s), $$ = (s) => [...document.querySelectorAll(s)];"
        return self.driver.execute_script(f"{names} return {expression}")

    def until(self, expression, wanted=...):
        """Wait for a true value, or for the one that is wanted, and return it."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            value = self.run(f"(() => {{ try {{ return {expression} }} catch {{ return null }} }})()")
            if bool(value) if wanted is ... else value == wanted:
                return value
            assert time.monotonic() < deadline, f"{expression} is {value!r}; the page says {self.text('body')[:500]!r}"
            time.sleep(0.02)

    def text(self, selector):
        return self.until(f"$({selector!r}) && [$({selector!r}).innerText]")[0]

    def says(self, selector, text):
        self.until(f"$({selector!r}).checkVisibility() && $({selector!r}).innerText.includes({text!r})")

    def click(self, selector):
        """The page may replace the element, or still cover it, between its being found and being clicked."""
        from selenium.common import exceptions as errors
        from selenium.webdriver.support.wait import WebDriverWait

        self.until(f"$({selector!r}).checkVisibility()")
        passing = [
            errors.StaleElementReferenceException,
            errors.ElementClickInterceptedException,
            errors.ElementNotInteractableException,
        ]
        wait = WebDriverWait(self.driver, PATIENCE_SECONDS, 0.02, passing)
        wait.until(lambda driver: driver.find_element("css selector", selector).click() or True, selector)

    def press(self, *keys):
        """Keys by Selenium's names, such as ENTER, or else text to type."""
        from selenium.webdriver import ActionChains, Keys

        ActionChains(self.driver).send_keys(*(getattr(Keys, key, key) for key in keys)).perform()

    def rows(self):
        """The numbers of the rows in view, once all of them have come."""
        return self.until("""(() => {
            const view = $("#list").getBoundingClientRect(), top = $(".heading")?.getBoundingClientRect().bottom;
            const middle = (slot) => slot.getBoundingClientRect().top + slot.offsetHeight / 2;
            const slots = $$(".slot").filter((slot) => middle(slot) >= (top ?? view.top) && middle(slot) < view.bottom);
            slots.sort((a, b) => a.ariaPosInSet - b.ariaPosInSet);
            const notes = slots.map((slot) => slot.querySelector(".faint").textContent);
            return notes.length && notes.map((note) => Number(note.match(/#(\\d+)/)[1]));
        })()""")

    def errors(self):
        """What went wrong in the page's scripts since the last call, or was refused by its policy."""
        logged = self.driver.get_log("browser")
        return [entry["message"] for entry in logged if entry["level"] == "SEVERE" and entry["source"] != "network"]
