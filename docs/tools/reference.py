"""Writes docs/reference.md from the docstrings of the public names. A test checks that it is up to date."""

import ast
import inspect
import itertools
import re
import textwrap
from pathlib import Path

import hwnoise as hn

PAGE = Path(__file__).parents[1] / "reference.md"
INTRODUCTION = """# API reference

Every name here is reached as `hn.NAME` after `import hwnoise as hn`. [The PyTorch layers](torch.md) are in
`hwnoise.torch`, and [the test helpers](pytest.md) in `hwnoise.testing`.
`hwnoise COMMAND --help` lists a command's options.
"""
CHAPTERS = {
    "Errors": ("core.errors",),
    "Noise models": ("core.noise",),
    "Devices": ("core.device", "drivers", "emulator", "benchfile"),
    "Recordings and calibrations": ("core", "calibration", "io.native", "io.importing", "io.products"),
    "Layers": ("networks.layers",),
    "Networks": ("",),
}


def public():
    found = ((name, getattr(hn, name)) for name in sorted(hn.__all__, key=str.lower))
    return {name: item for name, item in found if inspect.isclass(item) or inspect.isfunction(item)}


def signature(name, function):
    """Without types, which would fill the page."""
    plain = inspect.signature(function)
    kept = [p.replace(annotation=p.empty) for p in plain.parameters.values() if p.name != "self"]
    text = str(plain.replace(parameters=kept, return_annotation=plain.empty))
    return name + re.sub(r"<class '[\w.]*\.(\w+)'>", r"\1", text)


def markdown(docstring):
    """From numpydoc."""
    summary, *rest = re.split(r"^(\w+)\n-+\n", docstring or "", flags=re.MULTILINE)
    parts = [summary.strip()]
    for title, body in zip(rest[::2], rest[1::2], strict=True):
        if title == "Examples":
            parts.append(f"```pycon\n{body.strip()}\n```")
        elif entries := re.findall(r"^(\S.*)\n((?:[ ]+.*\n?)+)", body, flags=re.MULTILINE) * (title == "Parameters"):
            parts.append("\n".join(f"- `{name}`: {' '.join(text.split())}" for name, text in entries))
        else:
            parts.append(f"{title}: {' '.join(body.split())}")
    return "\n\n".join(filter(None, parts))


def fields(kind):
    """Each field that the class declares, with the text under it."""
    body = ast.parse(textwrap.dedent(inspect.getsource(kind))).body[0].body
    for node, following in itertools.pairwise([*body, None]):
        if isinstance(node, ast.AnnAssign) and node.target.id[0] != "_" and "ClassVar" not in ast.unparse(node):
            described = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            default = f" = {ast.unparse(node.value)}" if isinstance(node.value, ast.Constant) else ""
            yield f"- `{node.target.id}{default}`" + (
                f": {' '.join(following.value.value.split())}" if described else ""
            )


def members(kind):
    for name, member in vars(kind).items():
        if name[0] != "_" and (inspect.isfunction(member) or isinstance(member, property)) and member.__doc__:
            shown = signature(name, member) if inspect.isfunction(member) else name
            yield f"- `{shown}`: {' '.join(inspect.getdoc(member).split(chr(10) * 2)[0].split())}"


def entry(name, item):
    docstring, parts = inspect.cleandoc(item.__doc__ or ""), [f"### {name}"]
    has_parameters = "Parameters\n" in docstring
    if inspect.isfunction(item) or (has_parameters and not hasattr(item, "model_fields")):
        shown = signature(name, item if inspect.isfunction(item) else item.__init__)
        parts.append(f"```text\n{textwrap.fill(shown, 100, subsequent_indent='    ')}\n```")
    parts.append(markdown(docstring))
    if inspect.isclass(item):
        parts.append("\n".join([*(() if has_parameters else fields(item)), *members(item)]))
    return "\n\n".join(filter(None, parts))


def page():
    chapters = {title: [] for title in CHAPTERS}
    for name, item in public().items():
        home = item.__module__.removeprefix("hwnoise.")
        title = next(title for title, starts in CHAPTERS.items() if home.startswith(starts))
        chapters[title].append(entry(name, item))
    order = [*list(CHAPTERS)[1:], "Errors"]
    return INTRODUCTION + "".join(f"\n## {title}\n\n" + "\n\n".join(chapters[title]) + "\n" for title in order)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
