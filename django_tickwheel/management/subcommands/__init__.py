"""The subcommands of `tickwheel`. A class's docstring is its help."""
