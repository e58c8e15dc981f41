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
            docstring_style: null
            filters: ["!^_", "^__call__$"]
            heading_level: 2
            merge_init_into_class: true
            show_bases: false
            show_if_no_docstring: true
            show_source: false

nav:
  - argrad: index.md
  - Start:
      - Installing: install.md
      - What each technique buys: techniques.md
      - Which method: methods.md
      - Bring your own problem: own-problem.md
      - Add a method: own-method.md
      - Coming from PyEPO: pyepo.md
      - The command: command.md
      - Limits: limits.md
  - Training through a solver:
      - problems:
          - Built-in problems: problems.md
          - Tours and vehicle routes: tours.md
          - Your own model: models.md
          - Your own solver: oracles.md
      - layers: layers.md
      - losses: losses.md
      - data: data.md
      - metrics: metrics.md
      - fit:
          - The estimator: fit.md
          - From a table: tables.md
  - Smooth stand-ins:
      - relax:
          - Sinkhorn: sinkhorn.md
          - Sorting and ranking: sorting.md
      - sample: sample.md
      - argmin:
          - Quadratic programs: qp.md
          - Convex layers: argmin.md
  - Learning inside solvers:
      - guide:
          - Guiding SCIP: guide.md
          - A branching study: branching-study.md
      - routing:
          - From files: route.md
          - Tour search: tour-search.md
          - Neural routing: routing.md
      - stats: stats.md
  - Where it runs:
      - PyTorch and JAX: frameworks.md
      - On a GPU: gpu.md
      - Clusters and checkpoints: cluster.md
  - API:
      - argrad: api/argrad.md
      - problems: api/problems.md
      - layers: api/layers.md
      - losses: api/losses.md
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
  - The project:
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
