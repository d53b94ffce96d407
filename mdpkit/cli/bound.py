"""`mdpkit bound`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from mdpkit import api
from mdpkit.cli import options as shared
from mdpkit.cli.output import say_json, say_table
from mdpkit.core.results import bound_text
from mdpkit.storage.atomic import check_writable


def bound(
    model: shared.ModelName,
    method: Annotated[str | None, Option(help="alp (the default), or quadratic.")] = None,
    discount: shared.Discount = None,
    seconds: Annotated[float | None, Option(help="Stop after this long (default 25).")] = None,
    out: Annotated[Path | None, Option(help="Save the greedy policy here.")] = None,
    json: shared.Json = False,
) -> None:
    """Prove a bound on the optimal cost without solving for it."""
    network = api.load(model)
    if out:
        check_writable(out)
    found = api.bound(network, shared.criterion_of(discount), method=method, seconds=seconds)
    if json:
        keys = ("value", "method", "side", "proved", "seconds")
        answer = {key: getattr(found, key) for key in keys}
        say_json(answer | {"criterion": str(found.criterion), "model": network.name})
    else:
        upper = found.side == "upper"
        limit = f"at {'most' if upper else 'least'} {bound_text(found.value, upper)}"
        say_table(
            [
                (f"optimal {found.criterion} cost", limit),
                ("proved by", f"{found.method}, {found.seconds:.2f} s"),
            ]
        )
    if out:
        api.save_policy(network, found.policy, out)
