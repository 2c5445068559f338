"""Runs the examples of each page from top to bottom, in an empty folder.

A `python` block is run. A `toml` block that starts with `# name.toml` is saved under that name. In an `sh` block each
`hwnoise` line must succeed. A block after a `<!-- not run: why -->` line is left out.
"""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n)?```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def examples(page):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [(kind, text) for skipped, kind, text in blocks if not skipped and kind in ("python", "toml", "sh")]


def page_id(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=page_id)
def test_examples_run(page, tmp_path, monkeypatch, cli):
    for extra in ("torch", "onnx"):
        if any(extra in text for _, text in examples(page)):
            pytest.importorskip(extra)
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for kind, text in examples(page):
        if kind == "python":
            exec(compile(text, page.name, "exec"), names)
        elif kind == "toml" and (name := re.match(r"# (\S+\.toml)\n", text)):
            Path(name[1]).write_text(text, encoding="utf-8")
        elif kind == "sh":
            for line in text.splitlines():
                if line.startswith("hwnoise "):
                    finished = cli(*shlex.split(line, comments=True)[1:])
                    assert finished.status == 0, f"{line}\n{finished.err}"


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#\s]+)[^)]*\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
