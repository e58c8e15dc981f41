"""An option given twice is a list or an error. By itself, the parser would keep the last value."""

from collections import Counter

import typer
from typer.core import TyperCommand


class _Command(TyperCommand):
    def parse_args(self, ctx: typer.Context, args: list[str]) -> list[str]:  # type: ignore[override]
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and not option.multiple:
                names = " / ".join([*option.opts, *option.secondary_opts])
                ctx.fail(f"Option {names} is given {count} times. Give it once.")
        return super().parse_args(ctx, args)


def refuse_repeats(app: typer.Typer) -> None:
    """In every command of `app`, and of its groups."""
    for command in app.registered_commands:
        command.cls = _Command
    for group in app.registered_groups:
        assert group.typer_instance is not None
        refuse_repeats(group.typer_instance)
