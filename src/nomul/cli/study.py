"""The `study` command."""

import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from nomul.cli.options import Json
from nomul.cli.output import print_diagnostic, print_json, print_table, show_progress
from nomul.util.files import check_writable, write_atomically

StudyName = Literal["toy", "diabetes", "numerals", "approximation", "ablation", "sine", "precision", "hardware"]


def reproduce_study(
    name: Annotated[StudyName, Argument(help="The experiment.")],
    data: Annotated[Path | None, Option(metavar="DIR", help="A directory of the data sets. [default: OpenML]")] = None,
    repeats: Annotated[int | None, Option(min=1, help="The count of splits or seeds. [default: per study]")] = None,
    plot: Annotated[Path | None, Option(metavar="PNG", help="The plot file. [default: nomul-NAME.png]")] = None,
    as_json: Json = False,
) -> None:
    """Reproduce an experiment from one of the two papers."""
    from nomul.studies import StudyConfig, run_study

    plot = plot or Path(f"nomul-{name}.png")
    check_writable(plot)
    with show_progress() as progress_callback:
        result = run_study(name, StudyConfig(data, repeats, progress_callback))
    write_atomically({plot: result.render_plot()})
    print_diagnostic(f"Wrote {plot}")
    if as_json:
        print_json({"study": name, **{key: value for key, value in asdict(result).items() if key != "panels"}})
        return
    for title, rows in result.tables.items():
        columns = list(dict.fromkeys(key for row in rows for key in row))
        print(f"{title}\n")
        print_table(columns, ([row.get(column, "-") for column in columns] for row in rows))
        print()
    print("\n\n".join(textwrap.fill(text, 110) for text in result.notes))
