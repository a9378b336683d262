"""Missing-value markers."""

# Missing among numbers and dates. Among text, NA may be North America.
NO_NUMBER = frozenset(
    {"na", "n/a", "n.a.", "nan", "nat", "null", "none", "nil", "missing", "-", "--", "–", "—", "."}
    | {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#null!", "<na>", "\\n"}
)
# Placeholders of statistical agencies and instruments, such as `:`, `..`, `---` and `***`.
PLACEHOLDER_PATTERN = r"[-–—:.…*_?/]+"
