site_name: argrad
site_dir: build/site
use_directory_urls: false  # so that the site opens from the disk too
strict: true
theme:
  name: readthedocs
  navigation_depth: 3
extra_css: [site/style.css]
hooks: [docs/site/hooks.py]  # makes index.md, api/*.md and the pages of files outside docs/
exclude_docs: |
  *.py
  __pycache__/
watch: [README.md, examples, src]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: google
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
              warn_unknown_params: false  # one entry may serve several, as in "lower, upper:"
            docstring_section_style: list
            extensions: [docs/site/docstrings.py]
            filters: ["!^_", "^__call__$"]
            heading_level: 2
            merge_init_into_class: true
            show_bases: false
            show_if_no_docstring: true
            show_source: false

nav:
  - argrad: index.md
  - Tutorials:
      - Train a network through a solver: tutorial-network.md
      - Turn a table into a plan: tutorial-table.md
  - How to:
      - Install: install.md
      - Choose a method: methods.md
      - Bring your own problem: own-problem.md
      - Come from PyEPO: pyepo.md
      - Come from POT: pot.md
      - Come from cvxpylayers: cvxpylayers.md
      - Come from PyVRP: pyvrp.md
      - Fix training that does not help: troubleshooting.md
      - Add a method: own-method.md
      - Plan with your own constraints: own-constraints.md
      - Judge a report: trusting-a-report.md
      - Use a cluster, and resume a job: cluster.md
  - Reference:
      - Limits: limits.md
      - Problems:
          - Built-in problems: problems.md
          - Tours and vehicle routes: tours.md
          - MILP and model files: models.md
          - Models as written: objectives.md
          - Two-stage problems: two-stage.md
          - Instances that differ: batch.md
          - Oracles and slow solvers: oracles.md
      - Training through a solver:
          - Layers: layers.md
          - Losses: losses.md
          - Data: data.md
          - Metrics: metrics.md
          - PyTorch and JAX: frameworks.md
          - On a GPU: gpu.md
      - With no training loop:
          - The estimator: fit.md
          - Predicting scenarios: scenarios.md
          - New items and gaps: gaps.md
          - From a table: tables.md
          - Values and reasons: plans.md
          - Backtests: backtest.md
          - A report as a page: html-report.md
          - The command: command.md
          - Statistics: stats.md
      - Relaxations and argmin layers:
          - Sinkhorn: sinkhorn.md
          - Sorting and ranking: sorting.md
          - Sampling: sample.md
          - Quadratic programs: qp.md
          - Convex layers: argmin.md
      - Learning inside solvers:
          - Guiding SCIP: guide.md
          - Routing from files: route.md
          - Time windows, fleets and roads: dispatch.md
          - Tour search: tour-search.md
          - Neural routing: routing.md
  - API:
      - argrad: api/argrad.md
      - problems: api/problems.md
      - layers: api/layers.md
      - losses: api/losses.md
      - nn: api/nn.md
      - data: api/data.md
      - metrics: api/metrics.md
      - fit: api/fit.md
      - relax: api/relax.md
      - sample: api/sample.md
      - argmin: api/argmin.md
      - guide: api/guide.md
      - routing: api/routing.md
      - stats: api/stats.md
      - studies: api/studies.md
      - plot: api/plot.md
  - Background:
      - What each technique buys: techniques.md
      - A branching study: branching-study.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
