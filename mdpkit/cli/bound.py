"""`mdpkit bound`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from mdpkit import api
from mdpkit.cli import options as shared
from mdpkit.cli.output import say_json, say_table
from mdpkit.core.results import bound_text
from mdpkit.storage.atomic import check_writable

METHODS = (
    "On a network: alp (the default) or quadratic. On a weakly coupled problem: lagrangian (the "
    "default), lagrangian-constant, lagrangian-period, lagrangian-exogenous, alp or information."
)


def bound(
    model: shared.ModelName,
    method: Annotated[str | None, Option(help=METHODS)] = None,
    discount: shared.Discount = None,
    horizon: shared.Periods = None,
    average: shared.LongRun = False,
    seconds: Annotated[float | None, Option(help="Stop after this long (default 25).")] = None,
    out: Annotated[Path | None, Option(help="Save the greedy policy here.")] = None,
    json: shared.Json = False,
) -> None:
    """Prove a bound on the optimum without solving for it."""
    loaded = api.load(model)
    if out:
        check_writable(out)
    found = api.bound(
        loaded,
        shared.criterion_of(discount, horizon, average, False),
        method=method,
        seconds=seconds,
    )
    if json:
        keys = ("value", "method", "side", "proved", "interval", "seconds")
        answer = {key: getattr(found, key) for key in keys}
        say_json(answer | {"criterion": str(found.criterion), "model": loaded.name})
    else:
        upper = found.side == "upper"
        limit = f"at {'most' if upper else 'least'} {bound_text(found.value, upper)}"
        say_table(
            [
                (f"optimal {found.criterion} {shared.payoff(loaded)}", limit),
                (
                    "proved by" if found.proved else "estimated, with 97.5% confidence, by",
                    f"{found.method}, {found.seconds:.2f} s",
                ),
            ]
        )
    if out:
        api.save_policy(loaded, found.policy, out)
