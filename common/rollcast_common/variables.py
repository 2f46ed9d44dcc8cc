"""The environment variables that stand in for flags."""


def variable_for(flag: str) -> str:
    return f"ROLLCAST_{flag.upper().replace('-', '_')}"
