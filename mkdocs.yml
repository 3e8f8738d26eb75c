site_name: autoeval
site_description: Estimate a classifier's accuracy, or a segmenter's Dice, on data that has no labels.

# Links then also work in a site that is opened from disk.
use_directory_urls: false

theme:
  name: material
  font: false # The theme's fonts would come from the network.
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

nav:
  - Start here: index.md
  - How to:
      - how-to/own-model.md
      - how-to/data.md
      - how-to/checkpoints.md
      - how-to/photographs.md
      - how-to/use-estimates.md
      - how-to/slices.md
      - how-to/metrics.md
      - how-to/monitor.md
      - how-to/export.md
      - how-to/segmentation.md
      - how-to/sound-evaluation.md
      - how-to/large-runs.md
      - how-to/reproduce.md
      - how-to/engine.md
      - how-to/extend.md
      - how-to/compare.md
      - how-to/benchmarks.md
  - Concepts:
      - concepts/method.md
      - concepts/glossary.md
  - Reference:
      - reference/python.md
      - reference/commands.md
      - reference/warnings.md
      - reference/inputs.md
      - reference/built-ins.md
      - reference/ops.md
      - reference/formats.md
      - reference/data.md
      - reference/development.md
  - Results:
      - results/paper.md
      - results/cifar.md
      - results/digits.md
      - results/photographs.md
      - results/deployment.md
      - results/slices.md
      - results/metrics.md
      - results/ranking.md
      - results/dice.md
      - results/leaks.md
      - results/speed.md

# The hook adds the experiments' recorded results, which the pages under Results link to.
hooks: [docs/hooks.py]
not_in_nav: /experiments/
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

watch: [autoeval]
