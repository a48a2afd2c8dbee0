"""The bars, the console input and the operation list."""
