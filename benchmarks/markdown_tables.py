"""Markdown tables, whole or printed a row at a time."""


def row(*cells):
    return "| " + " | ".join(str(cell).replace("|", r"\|") for cell in cells) + " |"


def table(title, columns, rows=()):
    return "\n".join([f"\n{title}\n", row(*columns), row(*["---"] * len(columns)), *(row(*cells) for cells in rows)])


def print_heading(title, *columns):
    print(table(title, columns), flush=True)


def print_row(*cells):
    print(row(*cells), flush=True)
