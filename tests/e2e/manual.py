"""The examples in the README and in docs/, for the tests that run them."""

import re
import textwrap

from fleet import ROOT


def examples(page):
    """The page's fenced blocks, and the indented ones between them."""
    parts = re.split(r"^```.*\n", (ROOT / page).read_text(), flags=re.M)
    indented = re.findall(r"(?<=\n\n)(?:    .*\n)+", "\n".join(parts[::2]))
    return parts[1::2] + [textwrap.dedent(block) for block in indented]


def example(page, words):
    """The one example that has these words."""
    [found] = [block for block in examples(page) if words in block]
    return found


def replaced(text, replacements):
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, str(new))
    return text
