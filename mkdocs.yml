site_name: ridgekit
site_description: Every kind of ridge regression, fast and accurate by default
site_dir: build/site
use_directory_urls: false # so that the site can be read from disk
strict: true
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/hooks.py]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # The anchors that GitHub makes.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          # Read from the source, so the core need not be built.
          paths: [src/python]
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions: [docs/docstrings.py]
            heading_level: 3
            inherited_members: true
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false

nav:
  - Start: index.md
  - Fit:
      - solve.md
      - tables.md
      - sparse-and-lasso.md
      - kernels.md
      - scikit-learn.md
  - Set the penalty:
      - choosing-alpha.md
      - learned-penalties.md
  - Report uncertainty:
      - posterior.md
      - robust-errors.md
  - Scale up:
      - many-problems.md
      - factorize.md
      - streaming.md
  - Look up:
      - model.md
      - accuracy.md
      - performance.md
      - troubleshooting.md
      - api.md
  - Contribute:
      - architecture.md
      - development.md
