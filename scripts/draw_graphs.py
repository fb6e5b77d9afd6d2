"""Draw the manual's graphs: `python scripts/draw_graphs.py`. It needs Graphviz.

A page that shows `images/NAME.svg` defines the graph `NAME` in its snippets, so a picture cannot
differ from the code beside it.
"""

import doctest
import re
import sys
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"

for page in (DOCS / "tutorial.md", DOCS / "explain.md"):
    text = page.read_text(encoding="utf-8")
    snippets = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
    if doctest.DocTestRunner().run(snippets, clear_globs=False).failed:
        sys.exit(f"The snippets of {page.name} fail, so its graphs were not drawn.")
    for name in re.findall(r"\(images/(\w+)\.svg\)", text):
        snippets.globs[name].save(DOCS / "images" / f"{name}.svg")
        print(f"docs/images/{name}.svg")
