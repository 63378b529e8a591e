"""How objects show themselves in a notebook."""


def render(shown: object) -> dict[str, object]:
    """Return the object's forms, by MIME type."""
    return {"text/plain": repr(shown)}
