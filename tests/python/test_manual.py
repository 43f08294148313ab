"""Runs the manual's Python page, from top to bottom, in one folder."""

import doctest
import re
import shlex
from pathlib import Path

from lab import HIPCC, ROOT, build, run

PAGE = ROOT / "docs/guides/python.md"


def run_commands(block):
    """As on the other pages, the lines that are shown must be printed, in order."""
    for example in block.split("$ ")[1:]:
        command, *shown = example.splitlines()
        words = shlex.split(command)
        if words[0] == "hipcc":
            assert words[: len(HIPCC)] == HIPCC
            *flags, source, _, output = words[len(HIPCC) :]
            build(source.removeprefix("fixtures/").removesuffix(".hip"), output, *flags)
            continue
        done = run("sh", "-c", f"{command} 2>&1", status=None if shown else 0)
        printed = iter(done.stdout.splitlines())
        for line in filter(lambda it: it != "…", shown):
            pattern = ".*".join(map(re.escape, line.split("…")))
            assert any(re.fullmatch(pattern, it) for it in printed), done.stdout


def test_the_python_page_is_real(lab):
    runner, names = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS), {}
    blocks = re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(), re.DOTALL)
    for language, block in blocks:
        if language == "console":
            run_commands(block)
        elif language == "python":
            Path(block.splitlines()[0].removeprefix("# ")).write_text(block)
        else:
            assert language == "pycon"
            test = doctest.DocTestParser().get_doctest(block, names, PAGE.name, None, 0)
            assert runner.run(test, clear_globs=False).failed == 0
            names = test.globs
    assert runner.tries > 10
