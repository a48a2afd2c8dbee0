"""Layout that the text reports share."""


def join_sections(sections: dict[str, list[str]]) -> list[str]:
    """Return the lines of each nonempty section, indented under its title."""
    blocks = [["", title, *(f"  {line}" for line in lines)] for title, lines in sections.items() if lines]
    return [line for block in blocks for line in block][1:]


def truncate_list(items: list[str], max_count: int, suffix: str = " in the JSON report") -> list[str]:
    """Replace the items after the first `max_count` with their count, followed by `suffix`."""
    omitted_count = len(items) - max_count
    return [*items[:max_count], f"and {omitted_count:,} more{suffix}"] if omitted_count > 0 else items
