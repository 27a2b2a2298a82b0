"""Times grafts against their peers on a GPU, and makes docs/performance.md from the results.

Each group is a package of one shape. Its `group.py` has its options and tables, and imports no PyTorch, so the report
needs none. Its `measure.py` fills a `Record`, in a process of its own. `groups.py` lists them all.
"""
