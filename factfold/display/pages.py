"""The forms in which a notebook shows an object, and the pictures inside them."""

import io
from functools import singledispatch

import graphviz
from markupsafe import Markup

from factfold.ir import Term, postorder, tree_size

from . import markup
from .diagrams import to_dot
from .latex import to_latex
from .plots import FIGURE_SIZE, plot

_MOST_FORMULA_NODES = 200
_MOST_DRAWN_NODES = 80
_DOTS_PER_INCH = 100
# Without these classes, Jupyter would typeset whatever lies between two names with a "$".
_FRAME = Markup('<div class="tex2jax_ignore mathjax_ignore">{}</div>')


def render(shown: object) -> dict[str, object]:
    """Return the object's forms, by MIME type."""
    if isinstance(shown, Term) and tree_size(shown) <= _MOST_FORMULA_NODES:
        return {"text/plain": repr(shown), "text/latex": rf"$\displaystyle {to_latex(shown)}$"}
    return {"text/plain": repr(shown), "text/html": str(_FRAME.format(page(shown)))}


@singledispatch
def page(shown: object) -> Markup:
    """Return the object as HTML of a bounded size."""
    return markup.preformatted(shown)


@page.register
def _large_term(term: Term) -> Markup:
    size = f"of type {term.sort}, with {len(postorder(term)):,} distinct nodes"
    return markup.stack(markup.heading("Term", size), markup.term(term))


def diagram(shown: object, fallback: Markup, limit: int = _MOST_DRAWN_NODES) -> Markup:
    """Return the object's Graphviz picture, or ``fallback`` and the reason why there is none."""
    try:
        svg = graphviz.Source(to_dot(shown, limit=limit)).pipe(format="svg", quiet=True)
    except graphviz.ExecutableNotFound:
        reason = "install Graphviz (graphviz.org) and put its 'dot' program on the PATH"
    except graphviz.CalledProcessError as error:
        reason = f"Graphviz failed with status {error.returncode}"
    else:
        return markup.image(svg, "svg+xml", f"diagram of a {type(shown).__name__}")
    return markup.stack(fallback, Markup("<i>There is no picture: {}.</i>").format(reason))


def chart(shown: object) -> Markup:
    """Return the object's plot. It leaves pyplot's figures and back end alone."""
    from matplotlib.figure import Figure

    figure, png = Figure(figsize=FIGURE_SIZE, layout="constrained"), io.BytesIO()
    plot(shown, figure.subplots())
    figure.savefig(png, format="png", dpi=1.5 * _DOTS_PER_INCH, facecolor="white")
    width = round(FIGURE_SIZE[0] * _DOTS_PER_INCH)
    return markup.image(png.getvalue(), "png", f"plot of a {type(shown).__name__}", width)
