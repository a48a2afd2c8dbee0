"""Everything but the user interfaces. Never imports Textual or Rich."""
