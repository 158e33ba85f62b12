"""Puts the examples into the site, so that a link to one works there as it does in a checkout."""

from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def on_files(files, config):
    for path in sorted(EXAMPLES.glob("*.py")):
        page = f"# {path.name}\n\n```python\n{path.read_text('utf-8')}```\n"
        uri = f"examples/{path.name}.md"
        files.append(File.generated(config, uri, content=page, inclusion=InclusionLevel.NOT_IN_NAV))
    return files


def on_page_markdown(markdown, **_):
    for path in EXAMPLES.glob("*.py"):
        markdown = markdown.replace(f"(../examples/{path.name})", f"(examples/{path.name}.md)")
    return markdown
