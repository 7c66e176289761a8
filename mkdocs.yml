site_name: avalanche-ssocl
theme: readthedocs
nav:
  - index.md
  - tutorial.md
  - how-it-works.md
  - compare.md
  - reproduce.md
  - camera.md
  - avalanche.md
  - data.md
  - methods.md
  - runs.md
  - results.md
  - leaderboard.md
  - papers.md
  - speed.md
  - extending.md
  - api.md
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.snippets:
      check_paths: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            members: false
            merge_init_into_class: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
