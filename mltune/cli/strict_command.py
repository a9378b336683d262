"""A click command that rejects a repeated single-valued option, which click would overwrite."""

from collections import Counter

import click


class StrictCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # The parser consumes its argument, and lists a parameter once for each occurrence.
        occurrences = self.make_parser(ctx).parse_args(list(args))[2]
        for option, count in Counter(occurrences).items():
            is_single_valued = isinstance(option, click.Option) and not (
                option.multiple or option.is_flag
            )
            if is_single_valued and count > 1:
                message = f"{option.opts[0]} takes one value, and was given {count} times."
                raise click.UsageError(f"{message} Pass it once.", ctx)
        return super().parse_args(ctx, args)
