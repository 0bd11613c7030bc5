"""The `tat` command. Its modules import the library lazily, so that `--help` starts quickly."""
