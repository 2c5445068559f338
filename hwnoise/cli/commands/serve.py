"""hwnoise serve"""

import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from hwnoise.cli.output import JsonFlag, print_json

if TYPE_CHECKING:
    from hwnoise.benchfile.virtual import VirtualBench
    from hwnoise.emulator.virtual.faults import Kind


def command(
    bench: Annotated[Path, typer.Argument(help="The bench file.")],
    write: Annotated[Path | None, typer.Option(help="The bench file to write, which points at the twins.")] = None,
    fault_rate: Annotated[float, typer.Option(metavar="FRACTION", help="The share of queries that meet a fault.")] = 0,
    fault: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND",
            help="Only this kind; may be repeated: late, partial, stalled, garbled, missing, drop, error or reboot.",
        ),
    ] = None,
    fault_delay: Annotated[float, typer.Option(metavar="SECONDS", help="How late a late reply is.")] = 6.0,
    as_json: JsonFlag = False,
) -> None:
    """Serve virtual twins of a bench's instruments on loopback, until Ctrl-C."""
    from hwnoise.benchfile.virtual import VirtualBench
    from hwnoise.core.errors import InputError
    from hwnoise.emulator.virtual import FAULTS

    if fault and not fault_rate:
        raise InputError("--fault needs --fault-rate")
    virtual = VirtualBench(bench)
    for twin in virtual.twins.values():
        twin.inject_random(fault_rate, kinds=cast("list[Kind] | None", fault) or FAULTS, delay_s=fault_delay)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), virtual:
            if write is not None:
                virtual.write(write)
            _announce(virtual, as_json)
            while True:
                time.sleep(1)
    finally:
        signal.signal(signal.SIGTERM, before)
    for output, levels in virtual.output_histories().items():
        story = f"from {min(levels):g} to {max(levels):g}, left at {levels[-1]:g}" if levels else "always 0"
        typer.echo(f"{output}: {story}", err=True)


def _announce(virtual: "VirtualBench", as_json: bool) -> None:
    if as_json:
        addresses = {part.address: virtual.address(part) for part in virtual.parts}
        print_json({"twins": addresses, "terminals": virtual.terminals})
    else:
        for label, part in {part.label: part for part in virtual.parts}.items():
            terminal = virtual.terminals.get(part.address)
            typer.echo(f"{label}: {virtual.address(part)}" + (f" and {terminal}" if terminal else ""))
    typer.echo("Serving until Ctrl-C.", err=True)
