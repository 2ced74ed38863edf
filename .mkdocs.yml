site_name: tailmix
site_dir: build/site
strict: true
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - quick-start.md
  - distributions.md
  - composing.md
  - data.md
  - fitting.md
  - regression.md
  - mixtures.md
  - copulas.md
  - inference.md
  - tails.md
  - portfolios.md
  - geometry.md
  - normal-gamma.md
  - scale.md
  - ecosystem.md
  - accuracy.md
  - performance.md
  - api.md
  - changelog.md
  - code-map.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            inherited_members: true
            filters: ["!^_"]
            merge_init_into_class: true
