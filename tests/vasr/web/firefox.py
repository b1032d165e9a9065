"""A Firefox tab, driven through WebDriver BiDi. Playwright needs a patched Firefox, or commands that ESR lacks."""

import itertools
import json
import re
import subprocess
import time
from contextlib import contextmanager

from websockets.sync.client import connect

TIMEOUT_SECONDS = 120


class FirefoxPage:
    """The methods of Playwright's `Page` that the tests of both browsers use. Only `goto` waits."""

    def __init__(self, connection):
        self.connection, self.command_ids, self.errors = connection, itertools.count(), []
        self.send_command("session.new", capabilities={})
        self.send_command("session.subscribe", events=["log.entryAdded"])
        self.context = self.send_command("browsingContext.create", type="tab")["context"]

    def send_command(self, method, **params):
        """Return a command's result. Script errors that are reported meanwhile are appended to `errors`."""
        self.connection.send(json.dumps({"id": next(self.command_ids), "method": method, "params": params}))
        while (message := json.loads(self.connection.recv(TIMEOUT_SECONDS)))["type"] == "event":
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def _evaluate_remote_value(self, expression):
        target = {"context": self.context}
        response = self.send_command("script.evaluate", expression=expression, target=target, awaitPromise=True)
        assert response["type"] == "success", response["exceptionDetails"]["text"]
        return response["result"]

    def goto(self, url):
        self.send_command("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def set_viewport_size(self, size):
        self.send_command("browsingContext.setViewport", context=self.context, viewport=size)

    def evaluate(self, expression):
        """Return the value of an expression, which must be a primitive or a promise of one."""
        return self._evaluate_remote_value(expression).get("value")

    def click(self, selector):
        element = f"document.querySelector({json.dumps(selector)})"
        node = self._evaluate_remote_value(f"{element}.scrollIntoView({{ block: 'nearest' }}), {element}")
        actions = [
            {"type": "pointerMove", "x": 0, "y": 0, "origin": {"type": "element", "element": node}},
            {"type": "pointerDown", "button": 0},
            {"type": "pointerUp", "button": 0},
        ]
        source = {"type": "pointer", "id": "mouse", "actions": actions}
        self.send_command("input.performActions", context=self.context, actions=[source])
        self.send_command("input.releaseActions", context=self.context)  # or the next click may be a double click

    def set_input_files(self, selector, paths):
        node = self._evaluate_remote_value(f"document.querySelector({json.dumps(selector)})")
        self.send_command("input.setFiles", context=self.context, element=node, files=list(map(str, paths)))


@contextmanager
def open_firefox_page(executable, profile_directory):
    log_path = profile_directory / "stderr.log"
    command = [executable, "--headless", "--no-remote", "--remote-debugging-port=0", "--profile", profile_directory]
    with log_path.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            with connect(f"{wait_for_url(process, log_path)}/session", proxy=None, max_size=None) as connection:
                yield FirefoxPage(connection)
        finally:
            process.terminate()


def wait_for_url(process, log_path):
    """Return the WebSocket URL that Firefox logs when it listens."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (match := re.search(r"BiDi listening on (ws://\S+)\n", log_path.read_text())):
        assert process.poll() is None and time.monotonic() < deadline, log_path.read_text()
        time.sleep(0.1)
    return match[1]
