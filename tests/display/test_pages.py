import base64
import re
import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

import factfold as ff

NAME = '<script>"$x$ \\end{a} & {b}</script>'
OWN_TAGS = {"div", "table", "tr", "td", "th", "b", "i", "code", "pre", "small", "img"}
OWN_TAGS |= {"details", "summary"}


def html(shown):
    return shown._repr_mimebundle_()["text/html"]


class Page(HTMLParser):
    def __init__(self, shown):
        super().__init__()
        self.tags, self.text, self.images = set(), "", []
        self.feed(html(shown))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            self.images.append(base64.b64decode(dict(attributes)["src"].partition(",")[2]))

    def handle_data(self, text):
        self.text += text


def chain(length, size=100):
    b = ff.GraphBuilder(NAME)
    kept = last = b.input("x", [size]).exp().named(NAME)
    for _ in range(length):
        last = last.exp()
    return b.build((kept * last.sum()).sum())


def func():
    f = ff.Func("f", ["x"], ff.var("x") + ff.var(NAME))
    f.specialize(ff.var(NAME) == 3)
    f.specialize_fail(NAME)
    return f


def tree():
    return ff.plan_tree(chain(2, "n"), 1000, ["1 <= n", "n <= 100"], work_limit=0)


SHOWN = {
    "proof": lambda: ff.prove(ff.var(NAME) > 0),
    "facts": lambda: ff.Facts(ff.var(NAME) > 0),
    "rule": lambda: ff.Rule("rule", ff.var(NAME) + 0, ff.var(NAME)),
    "explanation": lambda: ff.explain(ff.var(NAME) * ff.var("y") + 0),
    "func": func,
    "report": lambda: ff.explain_specializations(func()),
    "graph": lambda: chain(2),
    "aliases": lambda: ff.AliasDb(chain(2)),
    "view": lambda: ff.View(ff.var(NAME, "int64"), [2]),
    "overlap": lambda: ff.overlap(ff.View(ff.var(NAME, "int64"), [2]), ff.View(0, [2])),
    "move": lambda: ff.AliasDb(chain(2)).check_move(NAME, after="mul"),
    "rewritten": lambda: ff.reuse_in_place(chain(2)),
    "parts": lambda: ff.compile_multi_part(chain(2), [[NAME], ["mul"]]),
    "plan": lambda: ff.plan(chain(2), "70%", work_limit=0, arena=True),
    "frontier": lambda: ff.frontier(chain(2), points=2, work_limit=0),
    "placement": lambda: ff.pack([ff.Buffer(NAME, 0, 9, 8)], work_limit=0),
    "tree": tree,
    "regions": lambda: tree().regions(),
    "tree proof": lambda: tree().proof,
    "peak": lambda: tree().branches[0].peak,
    "fit": lambda: ff.prove_fits(tree().branches[0].plan, ["1 <= n", "n <= 100"]),
    "largest fit": lambda: ff.largest_fit(chain(2, "n"), "n", 1000, work_limit=0),
}


@pytest.mark.parametrize("kind", SHOWN)
def test_every_page_renders_and_names_stay_text(kind):
    page = Page(SHOWN[kind]())
    assert page.tags <= OWN_TAGS and page.tags & {"table", "img", "b"}
    for image in page.images:
        if not image.startswith(b"\x89PNG"):
            assert not any("script" in each.tag for each in ElementTree.fromstring(image).iter())


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_a_name_reaches_the_picture_unchanged():
    (svg,) = Page(chain(1)).images
    assert any(NAME[:20] in text for text in ElementTree.fromstring(svg).itertext())


def test_without_graphviz_the_contents_are_text(monkeypatch):
    monkeypatch.setenv("PATH", "")
    page = Page(chain(1))
    assert not page.images and "install Graphviz" in page.text and NAME in page.text


def test_large_objects_are_summarized():
    term = ff.var("x")
    for _ in range(3000):
        term = term * term
    for shown in (term, ff.prove(term == term), chain(3000), ff.check_plan(chain(3000))):
        assert len(html(shown)) < 200_000
    assert "3,001 distinct nodes" in Page(term).text


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("(x + 1)*y", r"\left(x + 1\right) \cdot y"),
        ("x - (y - z)", r"x - \left(y - z\right)"),
        ("x/4 <= x", r"\frac{x}{4} \le x"),
    ],
)
def test_latex(text, latex):
    assert ff.to_latex(text) == latex
    assert latex in ff.parse(text)._repr_mimebundle_()["text/latex"]


def test_a_name_cannot_leave_its_place_in_latex():
    latex = ff.to_latex(ff.var(NAME))
    bare = re.sub(r"\\.", "", latex)
    assert r"\end" not in latex and "$" not in bare and bare.count("{") == bare.count("}")


def test_each_fill_of_a_diagram_is_in_its_legend():
    graph, egraph = chain(2), ff.EGraph(["commute: x + y => y + x"])
    egraph.add("a + b")
    egraph.run()
    parts = ff.compile_multi_part(graph, [[graph.nodes[1].outputs[0]], graph.outputs])
    for shown in (graph, parts, ff.AliasDb(graph), egraph):
        dot = ff.to_dot(shown)
        fills, explained = (set(re.findall(f'{key}color="(.*?)"', dot)) for key in ("fill", "bg"))
        assert explained and fills - {"#eef2f7"} <= explained  # That one is the default.


def test_what_cannot_be_drawn():
    for draw in (ff.plot, ff.to_dot):
        with pytest.raises(ff.UsageError, match="not int"):
            draw(3)
