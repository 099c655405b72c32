"""Follow a page of the manual as a reader would, and check that it prints what the page says."""

import contextlib
import doctest
import io
import re
import shlex
from pathlib import Path
from unittest import mock

import pytest
import requests

from batchline.cli.main import main
from batchline.viewer.server import Viewer

ROOT = Path(__file__).parents[2]


def blocks(page, language=None):
    """Each fenced block as `(language, text)`, or the texts of those in one language."""
    found = re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    return [text for own, text in found if own == language] if language else found


def run_command(line):
    words = shlex.split(line, comments=True)[1:]
    if words[0] == "bench":
        words += ["--seconds", "0.01"]
    with contextlib.redirect_stdout(printed := io.StringIO()), pytest.raises(SystemExit) as ending:
        main(words)
    assert not ending.value.code, line
    return printed.getvalue()


def run_python(code, names):
    with contextlib.redirect_stdout(printed := io.StringIO()):
        exec(code, names)
    if promised := re.findall(r"^print\(.*\)  # (.*)", code, re.MULTILINE):
        assert printed.getvalue().splitlines() == promised
    return printed.getvalue()


def visit_and_close(viewer):
    """Stands for a reader who looks at the page and presses Ctrl-C."""
    with viewer, requests.Session() as browser:
        browser.trust_env = False  # no proxy
        response = browser.get(viewer.url)
        assert response.ok
        assert response.headers["Content-Type"].startswith("text/html")


@mock.patch.multiple(Viewer, wait=visit_and_close, open_browser=lambda viewer: None)
def follow(page, skip=0):
    """Run a page's Python and `batchline` commands in order, and return the names that its Python defines.

    A comment after `print(...)` is that line's output. A `text` block is the output of the block before it, in which
    `...` stands for anything.
    """
    names, printed = {}, ""
    for language, text in blocks(page)[skip:]:
        if language == "python":
            printed = run_python(text, names)
        elif language == "sh":
            printed = "".join(run_command(line) for line in text.splitlines() if line.startswith("batchline "))
        elif language == "text":
            assert doctest.OutputChecker().check_output(text, printed, doctest.ELLIPSIS), printed
    return names
