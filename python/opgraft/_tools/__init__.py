"""The work of the commands that have no Python function. Each result has `to_dict` for --json, and prints as text."""
