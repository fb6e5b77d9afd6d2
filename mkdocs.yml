site_name: funcgrad
site_description: JAX-style transforms for plain NumPy
use_directory_urls: false  # so that the built site opens from disk

theme:
  name: readthedocs
  highlightjs: false  # Pygments does it, with no download

hooks: [scripts/site_sources.py]  # which also makes the menu, from the README's table

markdown_extensions:
  - codehilite: {guess_lang: false, noclasses: true}
  - toc: {permalink: true}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
