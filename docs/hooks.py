"""Adds to the manual what the repository has elsewhere: the commands' help and the recorded results."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

from autoeval.cli.commands import app

ROOT = Path(__file__).parents[1]
COMMANDS_MARK = "<!-- commands -->"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Copies the recorded results into the site, under the paths that they have in the repository."""
    for page in sorted(ROOT.glob("experiments/results/*/results.md")):
        pictures = re.findall(r"!\[.*?\]\((.+?)\)", page.read_text("utf-8"))
        for path in [page, page.with_suffix(".csv"), *(page.parent / name for name in pictures)]:
            files.append(File.generated(config, path.relative_to(ROOT).as_posix(), abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    # The site has no docs/ folder, so a link to the results climbs one level less than in the repository.
    markdown = markdown.replace("../experiments/results/", "experiments/results/")
    if COMMANDS_MARK in markdown:
        root = typer.main.get_command(app)
        sections = _sections(root.context_class(root, info_name="autoeval"))
        markdown = markdown.replace(COMMANDS_MARK, "\n\n".join(sections))
    return markdown


def _sections(context: Any) -> Iterator[str]:
    """Yields a section for the context's command or, if that is a group, for each command in it."""
    command = context.command
    if hasattr(command, "commands"):
        for name, member in command.commands.items():
            yield from _sections(member.context_class(member, info_name=name, parent=context))
        return
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    records = (parameter.get_help_record(context) for parameter in command.params)
    rows = [f"| `{name}` | {meaning} |" for name, meaning in filter(None, records)]
    yield f"## {context.command_path}"
    yield command.help
    yield f"```text\n{usage}\n```"
    yield "\n".join(["| Argument or option | Meaning |", "| --- | --- |", *rows])
