"""What every command shares: its output, and the options that say which ledger and stores it is about."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option, Typer

from ..governance import Governor, InvalidInputError
from ..governance.config.deployment import Deployment
from ..governance.config.model import TENANT_VARIABLE
from ..governance.subjects import subject_text
from .output import Output, reporting


class Target:
    """The deployment that `--config`, `--ledger` and `--tenant` name. It is read when first needed."""

    def __init__(self, out: Output, config: Path | None, ledger: str | None, tenant: str | None) -> None:
        self._out, self.config, self.ledger, self.tenant = out, config, ledger, tenant
        self._stack = ExitStack()

    @cached_property
    def deployment(self) -> Deployment:
        deployment = Deployment(self.config, self.ledger, tenant=self.tenant)
        self._stack.enter_context(deployment.tenant_environment())
        return deployment

    def close(self) -> None:
        self._stack.close()

    @contextmanager
    def with_stores(self, *, serves: bool = False) -> Iterator[Governor]:
        deployment = self.deployment
        with self._out.progress("Opening the stores"):
            governor = deployment.governor(serves=serves)
        with governor:
            yield governor

    def ledger_only(self, subject: str | None = None) -> Governor:
        """Open the ledger alone, unless the subject has spaces around it, which a store may strip."""
        deployment = self.deployment
        if subject is not None and subject_text(subject) != subject.strip():
            try:
                return deployment.governor()
            except InvalidInputError as error:
                self._out.note(f"Taking the id as typed, with its spaces, since {error}")
        return deployment.governor(stores=False)


def command(
    group: Typer, name: str | None = None, *, json: bool = True
) -> Callable[[Callable[..., None]], None]:
    """Add a function to `group` as a command, which runs inside `reporting`.

    Its parameter `out` is given an `Output`, and the command takes `--json`. If it has a parameter
    `target`, that is given a `Target`, and the command takes `--ledger`, `--config` and `--tenant`.
    The other parameters are Typer's.
    """

    def add(body: Callable[..., None]) -> None:
        parameters = signature(body).parameters
        own = [each for each in parameters.values() if each.name not in ("out", "target")]
        shared = [_JSON] if json else []
        if has_target := "target" in parameters:
            shared = [_LEDGER, _CONFIG, *shared, _TENANT]

        @wraps(body)
        def run(**given: Any) -> None:
            with reporting(given.get("as_json", False)) as out, ExitStack() as stack:
                arguments = {each.name: given[each.name] for each in own}
                if has_target:
                    target = Target(out, given["config"], given["ledger"], given["tenant"])
                    arguments["target"] = stack.enter_context(closing(target))
                body(out=out, **arguments)

        # Typer reads a command's options from these two.
        run.__signature__ = signature(body).replace(parameters=own + shared)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in own + shared}
        group.command(name)(run)

    return add


def _check_tenant(name: str | None) -> str | None:
    if name is not None and (not name.strip() or "\0" in name):
        raise BadParameter("it must be a tenant's name.")
    return name


def _shared(name: str, kind: Any, option: Any, default: object = None) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])


_LEDGER = _shared(
    "ledger",
    str | None,
    Option("--ledger", metavar="PATH", help="The ledger. Default: $QUIETUS_LEDGER, or the config's."),
)
_CONFIG = _shared(
    "config",
    Path | None,
    Option("--config", metavar="FILE", help="Default: $QUIETUS_CONFIG, or ./quietus.toml."),
)
_JSON = _shared("as_json", bool, Option("--json", help="Print one JSON document."), default=False)
_TENANT = _shared(
    "tenant",
    str | None,
    Option(
        "--tenant",
        metavar="NAME",
        help=f"One of the config's tenants. Default: ${TENANT_VARIABLE}.",
        callback=_check_tenant,
    ),
)
