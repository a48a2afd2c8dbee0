"""The Debugger: navigation, breakpoints, expressions, edits and dumps."""
