"""The debugging session, and the command table that keys, palette, console, help and Python share."""
