"""Makes the pages' links to scripts work in the built site, as they do in the repository."""

import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

DOCS = Path(__file__).parent
SCRIPT_LINK = re.compile(r"\]\(\.\./([\w/]+)\.py\)")


def on_files(files, config):
    pages = "\n".join(page.read_text("utf-8") for page in DOCS.glob("*.md"))
    for name in sorted(set(SCRIPT_LINK.findall(pages))):
        code = (DOCS.parent / f"{name}.py").read_text("utf-8")
        content, unlisted = f"# {name}.py\n\n````python\n{code}````\n", InclusionLevel.NOT_IN_NAV
        files.append(File.generated(config, f"{name}.md", content=content, inclusion=unlisted))


def on_page_markdown(markdown, **context):
    return SCRIPT_LINK.sub(r"](\1.md)", markdown)
