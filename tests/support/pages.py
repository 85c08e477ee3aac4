"""The examples in a page of the docs."""

import re

from support import ROOT


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", (ROOT / page).read_text())


def write_python_examples(page, folder):
    """Each Python block starts with a comment that names its file. Returns the files."""
    files = []
    for block in blocks(page, "python"):
        files.append(folder / re.match(r"# (\S+\.py)\n", block)[1])
        files[-1].write_text(block)
    return files
