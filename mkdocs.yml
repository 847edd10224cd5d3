# `make docs` builds the manual into site/, and fails on a broken link or anchor.
site_name: Rollick
site_description: Deep reinforcement learning that is fast on a CPU, resumes exactly and loads safely.

nav:
  - Start:
      - index.md
      - first_agent.md
      - own_environment.md
      - troubleshooting.md
      - auto.md
      - sb3.md
      - zoo.md
  - Topics:
      - Training:
          - algorithms.md
          - settings.md
          - training.md
          - environments.md
          - runs.md
          - speed.md
      - Harder tasks:
          - networks.md
          - memory.md
          - curiosity.md
          - replay.md
          - data.md
          - offline.md
      - Experiments:
          - studies.md
          - sharing.md
          - export.md
          - extending.md
      - The robot:
          - robot.md
          - tutorial.md
          - robot_to_c.md
  - Reference:
      - api.md
      - commands.md
      - reference.md
      - combinations.md
      - architecture.md
  - Results: results.md

theme:
  font: false  # The site asks no other host for anything.
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

extra_css: [site.css]

markdown_extensions:
  - md_in_html
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_", "!^allows_spans$"]
            heading_level: 3
            line_length: 88
            members_order: source
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
