"""The subcommands of `tickwheel`. Each is a class, whose docstring is its help."""
