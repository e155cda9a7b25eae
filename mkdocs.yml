site_name: ndload
theme:
  name: material
  font: false  # The site fetches nothing from elsewhere.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_", "^__init__$"]
            inherited_members: true
            merge_init_into_class: true
            docstring_options:
              warnings: false
            show_root_heading: true
            show_source: false

validation:
  links:
    anchors: warn

hooks: [docs/hooks.py]
exclude_docs: "*.py*"
not_in_nav: benchmarks/*

nav:
  - index.md
  - Guides: [tutorial.md, switching.md, mxnet.md, validation.md, slow-loading.md]
  - Iterators: [iterators.md, subclassing.md]
  - Data: [datasets.md, tabular.md, sequences.md, language-models.md, images.md, records.md]
  - Graphs: [graphs.md, edge-lists.md, graph-operators.md, small-graphs.md]
  - Files: [files.md, large.md, cli.md]
  - Training: [frameworks.md, hugging-face.md, scale.md]
  - Reference: [benchmarks.md, limits.md, formats.md, api.md, contributing.md]
