site_name: hatmatrix
theme: readthedocs
exclude_docs: pictures.py
validation:
  anchors: warn
nav:
  - Start:
      - index.md
      - platforms.md
      - coming-from.md
  - Regression:
      - least-squares.md
      - inference.md
      - robust.md
      - diagnostics.md
      - plots.md
      - transformations.md
      - logit.md
      - counts.md
  - Choosing and validating a model:
      - subsets.md
      - risk-scores.md
      - stepwise.md
      - overfitting.md
      - validation.md
      - folds.md
  - Ridge, PCR and PLS:
      - biased.md
      - biased-intervals.md
      - calibration.md
  - Experiments and grouped data:
      - anova.md
      - means.md
      - factorials.md
      - mixed.md
      - panels.md
  - Data and interfaces:
      - formulas.md
      - files.md
      - large-data.md
      - saved-models.md
      - command-line.md
      - scikit-learn.md
  - Reference:
      - api.md
      - accuracy.md
      - benchmarks.md
      - teaching.md
      - model-format.md
  - How it works:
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
