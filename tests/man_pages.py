"""Write man/man1 from the command definitions: python -m tests.man_pages"""

from pathlib import Path

from binfit import __version__
from binfit.cli.commands import COMMANDS, DATA_HELP, SUMMARY

MAN_DIRECTORY = Path(__file__).parent.parent / "man" / "man1"
STATUSES = {
    "0": "Done.",
    "2": "The call, the formula or the data is wrong.",
    "3": "No valid estimate exists: separation, no convergence, or an unreliable sampler run.",
}


def escape_roff(text):
    return "\\&" + text.replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq").replace("`", "\\(ga")


def format_entries(pairs):
    return [line for name, text in pairs for line in (".TP", f"\\fB{escape_roff(name)}\\fR", escape_roff(text))]


def render_page(name, summary, synopsis, sections):
    others = [other for other in ("binfit", *(f"binfit-{command}" for command in COMMANDS)) if other != name]
    sections = {
        "NAME": [f"{name} \\- {summary}"],
        "SYNOPSIS": [escape_roff(synopsis)],
        **sections,
        "EXIT STATUS": format_entries(STATUSES.items()),
        "SEE ALSO": [", ".join(f"\\fB{other}\\fR(1)" for other in others)],
    }
    lines = [line for title, body in sections.items() for line in (f".SH {title}", *body)]
    return "\n".join([f'.TH {name.upper()} 1 "" "binfit {__version__}"', *lines, ""])


def render_command_page(command):
    sections = {"DESCRIPTION": [escape_roff(command.description), *format_entries([("DATA", DATA_HELP)])]}
    for title, group in command.groups.items():
        visible = (option for option in group if not option.hidden)
        sections[title.upper()] = format_entries((option.usage, option.help) for option in visible)
    sections["EXAMPLES"] = [".nf", *map(escape_roff, command.examples), ".fi"]
    return render_page(
        f"binfit-{command.name}", command.summary, f"binfit {command.name} [DATA...] [OPTIONS]", sections
    )


def render_pages():
    options = [
        ("--version", "Print the version."),
        ("--install-completion", "Install completion for the current shell."),
    ]
    sections = {
        "DESCRIPTION": ["Results go to standard output. Notes, progress and errors go to standard error."],
        "COMMANDS": format_entries((command.name, command.summary) for command in COMMANDS.values()),
        "OPTIONS": format_entries(options),
        "ENVIRONMENT": format_entries(
            [("NO_COLOR", "No styles on a terminal."), ("TMPDIR", "Where data beyond --memory is kept.")]
        ),
    }
    top = render_page(
        "binfit", SUMMARY, "binfit COMMAND [DATA...] [-f FORMULA | --from MODEL.json] [OPTIONS]", sections
    )
    return {"binfit.1": top, **{f"binfit-{name}.1": render_command_page(command) for name, command in COMMANDS.items()}}


if __name__ == "__main__":
    for name, text in render_pages().items():
        (MAN_DIRECTORY / name).write_text(text, encoding="utf-8")
