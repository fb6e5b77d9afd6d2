"""A MkDocs hook that gives each file linked from outside docs/ a page of the site.

A link such as `../examples/fit_ode.py` thus works both in a checkout and on the site.
"""

import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parents[1]
OUTSIDE_LINK = re.compile(r"\]\(\.\./([^)#]+)\)")


def on_files(files, config):
    pages = files.documentation_pages()
    for name in {name for page in pages for name in OUTSIDE_LINK.findall(page.content_string)}:
        path = ROOT / name
        if path.is_file():  # otherwise MkDocs reports the broken link
            text = f"# {name}\n\n````{path.suffix[1:]}\n{path.read_text(encoding='utf-8')}\n````\n"
            hidden = InclusionLevel.NOT_IN_NAV
            files.append(File.generated(config, f"{name}.md", content=text, inclusion=hidden))
    return files


def on_page_markdown(markdown, **_):
    return OUTSIDE_LINK.sub(r"](\1.md)", markdown)
