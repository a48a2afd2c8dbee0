"""The screens and dialogs that open above the panes."""
