"""The pages of the site that are not in docs/: the README, the API, and files that pages link to.

Links are written for the repository, and are pointed at these pages here.
"""

import os
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).resolve().parents[2]
DOCS, README = ROOT / "docs", ROOT / "README.md"
LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")
CODE = re.compile(r"(^```.*?^```|`[^`\n]*`)", re.DOTALL | re.MULTILINE)


def address(path):
    """Where a file of the repository is, among the pages."""
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return "index.md" if path == README else f"repository/{path.relative_to(ROOT).as_posix()}.md"


def content(path):
    if path.is_dir():
        names = sorted(x.name for x in path.iterdir() if x.is_file())
        return "\n".join([f"# {path.name}\n", *(f"- [{x}]({path.name}/{x})" for x in names)])
    text = path.read_text(encoding="utf-8")
    language = "python" if path.suffix == ".py" else "text"
    return text if path.suffix == ".md" else f"# {path.name}\n\n````{language}\n{text}````\n"


def on_files(files, config):
    def add(name, text):
        if old := files.get_file_from_path(name):
            files.remove(old)
        files.append(
            File.generated(config, name, content=text, inclusion=InclusionLevel.NOT_IN_NAV)
        )

    pending = [README, *(DOCS / page.src_uri for page in files.documentation_pages())]

    def moved(link, source):
        target = (source.parent / link).resolve()
        if target.exists() and not target.is_relative_to(DOCS) and target not in pending:
            pending.append(target)
        return Path(os.path.relpath(address(target), Path(address(source)).parent)).as_posix()

    for path in pending:  # which grows
        parts = CODE.split(content(path))
        parts[::2] = [LINK.sub(lambda x, own=path: moved(x[0], own), part) for part in parts[::2]]
        add(address(path), "".join(parts))
    for name in re.findall(r"api/(\w+)\.md", str(config.nav)):
        module = name if name == "argrad" else f"argrad.{name}"
        add(f"api/{name}.md", f"# {module}\n\n::: {module}\n")
    return files
