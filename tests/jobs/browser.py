"""Real browsers, moved by pointer and keyboard as a person would, and a slow line to put them behind."""

import os
import socket
import threading
import time
from contextlib import suppress

from selenium import webdriver
from selenium.webdriver import ActionChains

from tests.support import need, until

_CHROMIUM = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
)
_FIREFOX = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "general.smoothScroll": False,
}
_NOTE_ERRORS = """() => {
  const note = (text) => { sessionStorage.errors = (sessionStorage.errors ?? "") + text + "\\n"; };
  addEventListener("error", (event) => note(event.message));
  addEventListener("unhandledrejection", (event) => note(event.reason));
  addEventListener("securitypolicyviolation", (event) => note(event.violatedDirective));
}"""


def start_browser(name, *chromium_flags):
    """Both programs are named by path, so Selenium never goes looking for one."""
    if name == "chromium":
        options, kind = webdriver.ChromeOptions(), webdriver.Chrome
        options.binary_location, service = need("chromium"), webdriver.ChromeService(need("chromedriver"))
        for flag in (*_CHROMIUM, *chromium_flags, *["--no-sandbox"] * (os.geteuid() == 0)):
            options.add_argument(flag)
    else:
        options, kind = webdriver.FirefoxOptions(), webdriver.Firefox
        options.binary_location, service = need("firefox-esr"), webdriver.FirefoxService(need("geckodriver"))
        options.add_argument("-headless")
        options.preferences.update(_FIREFOX)
    options.enable_bidi = True
    return kind(options, service)


class Page:
    """A tab of its own. Whatever looks at the page waits until it holds, and never for a fixed time."""

    def __init__(self, driver):
        self.driver = driver
        self._home = driver.current_window_handle
        driver.switch_to.new_window("tab")
        self.resize(1280, 1000)
        self.before_each_load(_NOTE_ERRORS)

    def close(self):
        """Returns the errors that scripts have raised."""
        errors = self.run("try { return sessionStorage.errors } catch { return null }")
        self.driver.close()
        self.driver.switch_to.window(self._home)
        return errors

    def resize(self, width, height):
        tab = self.driver.current_window_handle
        self.driver.browsing_context.set_viewport(context=tab, viewport={"width": width, "height": height})

    def before_each_load(self, function):
        self.driver.script.add_preload_script(function, contexts=[self.driver.current_window_handle])

    def open(self, url):
        self.driver.get(url)

    def reload(self):
        self.driver.refresh()

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def texts(self, selector):
        """Of the elements that can be seen."""
        return self._each(selector, "(element) => element.innerText")

    def _each(self, selector, function):
        shown = "(element) => element.checkVisibility({ visibilityProperty: true })"
        found = f"[...document.querySelectorAll(arguments[0])].filter({shown})"
        return self.run(f"return {found}.map({function})", selector)

    def wait(self, condition, what):
        try:
            return until(lambda: condition() or time.sleep(0.08), what)
        except AssertionError as error:
            error.add_note(f"The page reads:\n{self.run('return document.body.innerText')}")
            raise

    def see(self, selector, text=""):
        self.wait(lambda: any(text in each for each in self.texts(selector)), f"{text!r} in {selector}")

    def count(self, selector, number):
        self.wait(lambda: len(self.texts(selector)) == number, f"{number} of {selector}")

    def is_in_view(self, selector):
        """All of it is in the window, and nothing covers it."""
        return self._each(
            selector,
            """(element) => {
              const { left, right, top, bottom } = element.getBoundingClientRect();
              return left >= 0 && top >= 0 && right <= innerWidth && bottom <= innerHeight + 1
                && element.contains(document.elementFromPoint((left + right) / 2, (top + bottom) / 2));
            }""",
        ) == [True]

    def ready(self, selector):
        """The first such element, once it can be used."""
        usable = f":is({selector}):not([aria-disabled=true], :disabled, [inert] *)"
        return self.wait(lambda: self._each(usable, "(element) => element"), f"{selector} to be usable")[0]

    def point_at(self, selector):
        element = self.ready(selector)
        self.run("arguments[0].scrollIntoView({ block: 'center' })", element)
        self.hand().move_to_element(element).perform()

    def click(self, selector=None):
        """With no selector, wherever the pointer is."""
        if selector:
            self.point_at(selector)
        self.hand().click().perform()

    def double_click(self, selector):
        self.point_at(selector)
        self.hand().double_click().perform()

    def press(self, *keys):
        self.hand().send_keys(*keys).perform()

    def focus(self, selector):
        self.run("arguments[0].focus()", self.ready(selector))

    def fill(self, selector, text):
        self.run("arguments[0].focus(); arguments[0].select()", self.ready(selector))
        self.press(text)

    def hand(self):
        return ActionChains(self.driver, duration=0)


class SlowLine:
    """A relay on loopback that holds up whatever a server on `port` sends, by `delay` and while not `flowing`.

    It swaps a `prefix` for "/", as nginx's `location /prefix { proxy_pass http://server/; }` does.
    """

    def __init__(self, port, delay=0.0, prefix=b"/"):
        self.flowing = threading.Event()
        self.flowing.set()
        self._port, self._delay, self._prefix = port, delay, prefix
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/"

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.flowing.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=self._listener.accept()[:1], daemon=True).start()

    def _relay(self, client):
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as server:
            threading.Thread(target=self._pump, args=(client, server, False), daemon=True).start()
            self._pump(server, client, True)

    def _pump(self, source, sink, slowly):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                if slowly:
                    time.sleep(self._delay)
                    self.flowing.wait()
                else:
                    data = data.replace(b" " + self._prefix, b" /", 1)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
