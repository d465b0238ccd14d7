"""Each module is one suite: it defines `run_suite(options)`, and the first line of its docstring is the heading."""
