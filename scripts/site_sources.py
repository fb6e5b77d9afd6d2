"""MkDocs hooks that bring in what the site needs from outside docs/.

The README's table of pages becomes the menu and the end of the home page. Each file that is linked
from outside docs/ gets a page. A link such as `../examples/fit_ode.py` thus works both in a
checkout and on the site.
"""

import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parents[1]
OUTSIDE_LINK = re.compile(r"\]\(\.\./([^)#]+)\)")
MANUAL_TABLE = re.compile(r"^## Manual\n\n((?:\|.*\n)+)", re.MULTILINE)
SECTION_OR_PAGE = re.compile(r"^\| (?:\*\*(.+?)\*\*|\[(.+?)\]\((.+?)\))", re.MULTILINE)


def table_of_pages():
    """The README's table, with links as they are from docs/."""
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    return MANUAL_TABLE.search(readme)[1].replace("](docs/", "](")


def on_config(config):
    config.nav = ["index.md"]
    for section, title, page in SECTION_OR_PAGE.findall(table_of_pages()):
        if section:
            config.nav.append({section: (pages := [])})
        else:
            pages.append({title: page})
    return config


def on_files(files, config):
    pages = files.documentation_pages()
    for name in {name for page in pages for name in OUTSIDE_LINK.findall(page.content_string)}:
        path = ROOT / name
        if path.is_file():  # otherwise MkDocs reports the broken link
            text = f"# {name}\n\n````{path.suffix[1:]}\n{path.read_text(encoding='utf-8')}\n````\n"
            hidden = InclusionLevel.NOT_IN_NAV
            files.append(File.generated(config, f"{name}.md", content=text, inclusion=hidden))
    return files


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri == "index.md":
        markdown += f"\n{table_of_pages()}"
    return OUTSIDE_LINK.sub(r"](\1.md)", markdown)
