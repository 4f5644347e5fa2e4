"""The page's Markdown, beside markdown-it-py's."""

import random
import re
from html.parser import HTMLParser
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt

REFERENCE = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
REPLIES = [
    """# Sorting in *Python* #

Use `sorted(xs)`, or **`xs.sort()`** in place. ***Both*** are _stable_, and ~~slow~~ fast.
A snake_case_name, 2 * 3 * 4, a \\*star\\*, <b>tags</b> &amp; &#x263A; stay as they are.

1. **Keys.** Pass `key=`:
   ```python
   def last(x):
   \treturn x[-1]  # **not bold**

   sorted(xs, key=last)
   ```
2. Order
   - up
   - down, with `` `reverse` ``
     1) deep
     2) deeper

Setext
------
""",
    """> **Note:** a quote
that runs on
>
> - with a list
> > and a quote

| name | `a\\|b` | cost |
|:-----|:-----:|-----:|
| *x*  | 1 | $5 |
| short |
| 日本語 | **強調**です | 3 | extra |

* * *

7. seven

8. eight, loose

    still eight
+ another list

~~~~
```
inner
```
~~~~

    indented

      code
""",
]
LINKS = [
    "[a **b**](https://a.test/x_(y)?q=1&amp;r=2) and <https://b.test/_c_> or [me](mailto:me@a.test)",
    "[a](<https://a.test/b c>), [b [c] d](http://a.test), *[e*](http://a.test) `[f](http://a.test)`",
]
RENDER = """async (texts) => {
  const { MarkdownView } = await import("./markdown.js");
  const view = new MarkdownView();  // one for all, as when a reply grows
  return texts.map((text) => {
    view.show(text);
    const copy = view.node.cloneNode(true);
    for (const code of copy.querySelectorAll(".code")) code.replaceWith(code.querySelector("pre"));
    return copy.innerHTML;
  });
}"""


class Outline(HTMLParser):
    """The tags and texts of some HTML, with the attributes that have a meaning, and no spaces between blocks."""

    def __init__(self, html):
        super().__init__()
        self.parts = []
        self.feed(html)
        self.close()

    def handle_starttag(self, tag, attrs):
        given = dict(attrs)
        side = given.get("class", given.get("style", "left").removeprefix("text-align:"))
        meaning = {"a": unquote(given.get("href", "")), "ol": given.get("start", "1"), "th": side, "td": side}
        self.parts.append(f"⟨{tag} {meaning.get(tag, '')}⟩")

    def handle_startendtag(self, tag, attrs):
        self.handle_starttag(tag, attrs)

    def handle_endtag(self, tag):
        self.parts.append(f"⟨/{tag}⟩")

    def handle_data(self, data):
        self.parts.append(data)

    def text(self):
        text = re.sub(r"\s*(⟨/code⟩⟨/pre⟩)", r"\1", "".join(self.parts))
        text = re.sub(r"\s*(⟨/?(p|h\d|[uo]l|li|blockquote|pre|[bh]r|t[a-z]+)\b[^⟩]*⟩)\s*", r"\1", text)
        return text.replace("⟨tbody ⟩⟨/tbody⟩", "")


@pytest.fixture(scope="module")
def page(browser, server):
    with browser.new_page() as opened:
        opened.goto(server.url)
        yield opened


def assert_agree(page, texts):
    for text, html in zip(texts, page.evaluate(RENDER, texts), strict=True):
        assert Outline(html).text() == Outline(REFERENCE.render(text)).text(), repr(text)


def test_every_beginning_of_a_reply_is_rendered_as_the_reference_does(page):
    assert_agree(page, [reply[:end] for reply in REPLIES for end in range(len(reply) + 1)] + LINKS)


def test_random_emphasis_and_code_are_rendered_as_the_reference_does(page):
    pieces = ["*", "**", "_", "__", "`", "``", "a", "b", " ", " ", ".", "(", "\\*", "é", "😀", "&lt;"]
    generator = random.Random(1)
    texts = ["x " + "".join(generator.choices(pieces, k=10)) for _ in range(1500)]
    # Here the page departs on purpose: very long runs are text, and so are stars between operands, as in a*b or a*(b).
    departures = re.compile(r"[*_]{7}|[ab]\*+[ab(]")
    assert_agree(page, [text for text in texts if not departures.search(text)])


def test_random_blocks_are_rendered_as_the_reference_does(page):
    marks = ["", "", "", "- ", "* ", "1. ", "2. ", "> ", "  ", "   "]
    lines = ["a", "b", "", "", "# c", "```", "---"]
    generator = random.Random(2)

    def line():
        return "".join(generator.choices(marks, k=2)) + generator.choice(lines)

    # Here markdown-it departs from CommonMark: two blank lines after an empty item end its list, a blank line in an
    # unclosed fence makes a list loose, and an indented mark can end a paragraph.
    departures = re.compile(r"[-*.] +\n *\n *\n|```\n(.*\n)*[> ]*\n|^ {4,}[^ ab\n]", re.MULTILINE)
    texts = ["\n".join(line() for _ in range(5)) + "\n" for _ in range(1500)]
    assert_agree(page, [text for text in texts if not departures.search(text)])


@pytest.mark.parametrize(
    ("text", "outline"),
    [
        ("(see https://a.test/b_(c)_d).", "(see ⟨a https://a.test/b_(c)_d⟩https://a.test/b_(c)_d⟨/a⟩)."),
        ("[https://a.test](https://b.test 'title')", "⟨a https://b.test⟩https://a.test⟨/a⟩"),
        ("![cat](https://a.test/cat.png)", "⟨a https://a.test/cat.png⟩cat⟨/a⟩"),
        ("[a](javascript:alert(1)) [b](data:text/html,c) [d](/metrics) [e](//a.test) <javascript:f>", None),
        ("2*3*4 = 24, a**2 + b**2, (a+b)*(c+d)*(e+f), x[i]*y + z*(w)", None),
        ("*2*3* and **a**2 + b**2**", "⟨em ⟩2*3⟨/em⟩ and ⟨strong ⟩a**2 + b**2⟨/strong⟩"),
    ],
)
def test_where_it_differs_from_commonmark(page, text, outline):
    assert Outline(page.evaluate(RENDER, [text])[0]).text() == f"⟨p ⟩{outline or text}⟨/p⟩"


DISPLAYS = [
    f"{opener}\nx\n=\n  a*b_1 \\\\[2pt]\n- y\n+ z\n\n# \\{{\n> 0\n1. |c|\n-|-\n{closer}"
    for opener, closer in [("$$", "$$"), (r"\[", r"\]"), (r"\begin{align*}", r"\end{align*}")]
]
FORMULAS = [
    *["$*a*$", r"$\{x\}_1 \\ y\,z$", r"$\$5 \% *a*$", r"$ \{x\} $", r"\(a_1 *b* c\)", r"$$ \{x\} $$", r"$\|x\|$"],
    *["$P(a|b)$", r"\begin{array}{c} \begin{array}{c} a \end{array} \\ b \end{array}"],
]


def assert_kept(page, formulas, places):
    """Each {} of a place is a formula as it was written, and the rest is what the reference makes of it."""
    cases = [(formula, place, margin) for formula in formulas for place, margin in places]
    texts = [place.replace("{}", formula.replace("\n", f"\n{margin}")) for formula, place, margin in cases]
    for (formula, place, _), text, html in zip(cases, texts, page.evaluate(RENDER, texts), strict=True):
        expected = Outline(REFERENCE.render(place)).text().replace("{}", f"⟨span ⟩{formula}⟨/span⟩")
        assert Outline(html).text() == expected, repr(text)


def test_latex_is_shown_as_it_was_written(page):
    within = ["{} and *so* {}.", "# {}", "- **{}**", "$5 or `$x` or {}", "| {} | b |\n|-|-|\n| {} | *c* |"]
    assert_kept(page, FORMULAS, [(place, "") for place in within])
    alone = [("{}\n\n*a*\n{}\n- b", ""), ("1. a\n   {}\n2. b", "   "), ("1. a\n{}\n- b", ""), ("> {}\n\nb", "> ")]
    assert_kept(page, DISPLAYS, alone)
    assert_kept(page, [display.replace("\n\n", "\n") for display in DISPLAYS], [("So {} *a*", ""), ("- {}", "  ")])
    unfinished = [display.partition("\n\n")[0] for display in DISPLAYS]
    assert_kept(page, unfinished, [("{}", ""), ("{}\n\n- a", ""), ("{}\n```\n$$\n```", "")])


def test_prices_code_and_emphasis_without_spaces_are_not_taken_for_maths(page):
    texts = ["$5 and *only* $6", "**$5**-**$6**", "5 $ or *only* 6 $", r"\$*a*\$", "$5\n- a\n- 6$", r"\begin *a*"]
    texts += ["$*a* or `$b`, `$c$`", "```\n$$\n```\n- a\n\n```\n$$\n```", "Price: $$\n\n# B\n\nPrice: $$"]
    texts += ["- $$\n- b\n  - c\n- $$", "| Price ($) | Tax ($) |\n|-|-|\n| $$ | $$ |\n| `$a\\|$b` |"]
    assert_agree(page, [*texts, "这是**重点**和*GPU*加速", "**Step 1**(of 2)"])


def test_a_growing_text_keeps_its_finished_blocks_and_holds_back_bare_marks(page):
    grow = """async () => {
      const view = new (await import("./markdown.js")).MarkdownView();
      view.show("One\\n\\nTwo", true);
      const first = view.node.firstChild;
      view.show("One\\n\\nTwo:\\n-", true);
      return [view.node.firstChild === first, view.node.innerHTML];
    }"""
    assert page.evaluate(grow) == [True, "<p>One</p><p>Two:</p>"]


# Each is [before, repeated, middle, repeated after]. They are what makes a parser quadratic, or overflows its stack.
NASTY = [
    *(["", unit, "end", ""] for unit in ["> ", "- ", "[", "[a](", "[a](b '", "*a _b ", "\\(", "<http:", "~~a ", "&"]),
    *(
        ["", opening, "end", closing]
        for opening, closing in [("*a ", " a*"), ("**", "**"), ("[", "](x)"), ("_a ", "b*")]
    ),
    *([before, " ", "end", ""] for before in ["# a", "[a](", "[a](b", "a|b\n-|-", "- a", "```\n"]),
    *(["", unit, "end", ""] for unit in ["$a ", "$$\n\n", "\\[\n", "\\begin{a}\n"]),
    ["", "\\begin{a}", "end", "\\end{a}"],
    ["http://a", ")", " end", ""],
    ["", "a|", "end\n", "-|"],
    ["", "`", " end", ""],
]


def test_nasty_text_is_shown_whole_and_nests_within_bounds(page):
    measure = """async (cases) => {
      const { MarkdownView } = await import("./markdown.js");
      const depth = (node) => 1 + [...node.children].reduce((most, child) => Math.max(most, depth(child)), 0);
      return cases.map(([before, unit, middle, after]) => {
        const view = new MarkdownView();
        const times = Math.ceil(200_000 / unit.length);
        view.show(before + unit.repeat(times) + middle + after.repeat(times), true);
        return view.node.textContent.includes("end") && depth(view.node) < 100;
      });
    }"""
    assert page.evaluate(measure, NASTY) == [True] * len(NASTY)
