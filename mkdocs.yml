site_name: pqpool
site_description: A PostgreSQL connection pool for Python services where latency matters
site_dir: build/site
use_directory_urls: false # so that the site also works from a folder
extra_css: [site.css]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - tables
  - toc: { permalink: true }
  - pymdownx.highlight
  - pymdownx.snippets: { check_paths: true }
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            allow_inspection: false # the compiled modules are read from their stubs, so nothing has to be built
            extensions: [scripts/inherit_docstrings.py]
            docstring_options: { warn_missing_types: false, returns_multiple_items: false, returns_named_value: false }
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 2
            inherited_members: true
            line_length: 88
            members_order: alphabetical
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Overview: index.md
  - getting-started.md
  - install.md
  - Guide:
      - pool.md
      - queries.md
      - types.md
      - clean-lends.md
      - plain-statements.md
      - standbys.md
      - asyncio.md
      - failures.md
      - recipes.md
      - examples.md
  - Frameworks:
      - sqlalchemy.md
      - django.md
      - migrating.md
      - driver.md
  - Operations:
      - deployment.md
      - observability.md
      - dba.md
  - Reference:
      - reference/pool.md
      - reference/connection.md
      - reference/asyncio.md
      - reference/values.md
      - reference/errors.md
      - reference/integrations.md
  - Background:
      - performance.md
      - Design:
          - Overview: design.md
          - design/query.md
          - design/reset.md
          - design/cache.md
          - design/plain.md
          - design/late-migrations.md
          - design/sharing.md
          - design/standbys.md
          - design/adapters.md
          - design/states.md
