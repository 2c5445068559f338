"""MkDocs hooks. The pages link to the repository's examples/, which lie outside docs/: the site gets a copy."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[2]


def on_files(files, config):
    for path in (ROOT / "examples").rglob("*"):
        if path.suffix in (".py", ".toml"):
            files.append(File.generated(config, path.relative_to(ROOT).as_posix(), abs_src_path=str(path)))
    return files


def on_page_markdown(markdown, **_):
    return re.sub(r"\]\(\.\./((?:\.\./)*examples/)", r"](\1", markdown)
