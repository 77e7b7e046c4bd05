site_name: hatmatrix
theme: readthedocs
exclude_docs: pictures.py
validation:
  anchors: warn
nav:
  - Overview: index.md
  - Models:
      - least-squares.md
      - inference.md
      - diagnostics.md
      - panels.md
      - subsets.md
      - risk-scores.md
      - biased.md
      - validation.md
      - calibration.md
      - folds.md
      - anova.md
      - mixed.md
      - factorials.md
      - transformations.md
      - logit.md
      - counts.md
      - teaching.md
  - Input and interfaces:
      - formulas.md
      - files.md
      - large-data.md
      - saved-models.md
      - command-line.md
      - scikit-learn.md
  - Reference:
      - api.md
      - coming-from.md
      - model-format.md
      - accuracy.md
      - benchmarks.md
      - search.md
      - mixed-method.md
      - architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            heading_level: 3
            inherited_members: true
            filters: ["!^_", "!^of$"]
            show_root_heading: true
            show_root_full_path: false
            show_bases: false
            show_source: false
