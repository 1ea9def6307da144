site_name: tensorpiece
site_description: Keras layers that tokenize inside the TensorFlow graph, with the same ids as Hugging Face
use_directory_urls: false # So the pages also open from a folder.
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]

extra_css: [wide.css]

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
          paths: [src]
          options:
            allow_inspection: false
            docstring_options:
              warn_missing_types: false
              returns_multiple_items: false
              returns_named_value: false
            docstring_section_style: list
            # Keras calls these, and users don't.
            filters:
              - "!^_"
              - "^__call__$"
              - "!^(call|build|compute_.*|.*_config|.*_own_variables|make_.*|.*_step|get_metrics_result|update_state)$"
            heading_level: 2
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - Overview: README.md
      - quick_start.md
      - text_vectorization.md
      - transformers4.md
      - tf_bert_tokenizer.md
  - Guides:
      - your_own_model.md
      - recipes.md
      - padding.md
      - training.md
      - classification.md
      - entities.md
      - question_answering.md
      - embeddings.md
      - masked_lm.md
      - generation.md
      - distributed.md
      - long_jobs.md
      - windows.md
      - troubleshooting.md
  - Serving:
      - serving.md
      - without_tensorflow.md
      - command_line.md
      - limits.md
      - performance.md
  - Reference:
      - api.md
      - models.md
      - tokenizers.md
      - weights.md
      - CHANGELOG.md
  - Internals:
      - architecture.md
      - CONTRIBUTING.md
