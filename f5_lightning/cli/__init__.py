"""One module per command. Slow imports are deferred until the arguments are validated."""
