# Read by Zensical. `make docs` first copies docs/ into build/pages: see docsite/.
site_name: batchline
site_description: Open machine-learning datasets where they lie, and feed any framework fast.
docs_dir: build/pages
site_dir: build/site
use_directory_urls: false
extra_css: [style.css]
extra: {generator: false}

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - guides/your-own-data.md
      - guides/looking-at-data.md
      - guides/from-pytorch.md
      - guides/augmenting.md
      - guides/masks-and-boxes.md
      - guides/speech-faces-video.md
      - guides/many-gpus.md
      - guides/making-it-faster.md
  - Well-known datasets: well-known-datasets.md
  - Reference:
      - Reading:
          - reference/opening.md
          - Arrays and records: reference/formats/arrays.md
          - Containers: reference/formats/containers.md
          - Tables: reference/formats/tables.md
          - reference/layouts/pictures.md
          - reference/layouts/annotations.md
          - reference/layouts/speech.md
          - reference/remote.md
          - reference/cache.md
          - reference/trust.md
          - reference/custom-formats.md
      - Transforming:
          - reference/datasets.md
          - reference/image-ops.md
          - reference/jpeg.md
          - reference/augmentation.md
          - reference/annotations.md
          - reference/audio.md
          - reference/video.md
      - Loading:
          - reference/loader.md
          - reference/sampling.md
          - reference/training.md
          - reference/pytorch.md
          - reference/dataiter.md
          - reference/old-recipes.md
      - Tools:
          - reference/command-line.md
          - reference/viewer.md
          - reference/export.md
  - API: reference/api.md
  - Performance: performance.md
  - Project:
      - README: repository/README.md
      - platforms.md
      - design.md
      - development.md
      - repository/CHANGELOG.md

theme:
  font: false  # the reader's own fonts, so that nothing loads from another host
  icon: {logo: lucide/layers}
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: lucide/sun, name: Switch to dark mode}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: lucide/moon, name: Switch to light mode}

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that GitHub gives, so that a link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docsite/examples.py]
            docstring_options: {warnings: false}
            docstring_section_style: list
            heading_level: 3
            line_length: 88
            members: false
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
