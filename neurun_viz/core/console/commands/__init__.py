"""The command handlers, in one module per help group."""
