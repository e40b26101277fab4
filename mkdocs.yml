site_name: kohmodels
theme: readthedocs
validation:
  links:
    # Pages also link to notebooks and scripts outside docs/. tests/test_docs.py checks every link.
    not_found: info
    anchors: warn
markdown_extensions:
  - tables
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true
            line_length: 80
