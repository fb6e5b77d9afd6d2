site_name: funcgrad
site_description: JAX-style transforms for plain NumPy
use_directory_urls: false  # so that the built site opens from disk

theme:
  name: readthedocs
  highlightjs: false  # Pygments does it, with no download

hooks: [scripts/site_sources.py]

markdown_extensions:
  - codehilite: {guess_lang: false, noclasses: true}
  - toc: {permalink: true}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - Start:
      - Tutorial: tutorial.md
      - transforms.md
      - conventions.md
      - coming-from.md
  - Guides:
      - numpy-code.md
      - control-flow.md
      - custom-rules.md
      - sparse.md
      - scientific-stack.md
      - explain.md
      - testing.md
  - Reference:
      - api.md
      - supported.md
      - linear-algebra.md
      - scipy-functions.md
      - runtime.md
      - performance.md
      - architecture.md
