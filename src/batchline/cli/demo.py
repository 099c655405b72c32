"""`batchline demo`."""

from pathlib import Path

import click

import batchline as bl
from batchline.cli.info import info
from batchline.cli.write import export, show
from batchline.core.errors import Error
from batchline.core.system import command_line
from batchline.report.console import say

NOTE = "made-by-batchline-demo.txt"
FEEDING = """\
ops = [bl.RandomCrop(32, padding=4), bl.RandomFlip(), bl.Normalize(0.5, 0.25), bl.ChannelsFirst()]
train = bl.open({path!r}, split="train").map(image=ops)
for batch in bl.Loader(train, 256, shuffle=True):
    print(batch["image"].shape, batch["image"].dtype, batch["label"][:8])"""


@click.command()
@click.argument("folder", type=Path, default="batchline-demo")
def demo(folder: Path) -> None:
    """Draw a small dataset, then open, show, export and load it.

    Its files go into FOLDER, which is batchline-demo if left out.
    """
    from batchline.cli.shapes import write_shapes

    _claim(folder)
    data, sheet, pictures = folder / "shapes", folder / "sheet.png", folder / "pictures"
    write_shapes(data)
    say(f"Drew a dataset of shapes into {data}, as binary records like CIFAR-10's.")

    _step("See what is in it", info, data)
    _step("Look at it", show, data, "--split", "train", "-n", 2)
    _step("Save a contact sheet", show, data, "-o", sheet)
    _step("Get picture files out", export, data, pictures, "--to", "png", "--overwrite")
    _feed(str(data))
    say()
    say(f"Done. Open {sheet}, then try your own data: batchline info PATH", "bold")


def _claim(folder: Path) -> None:
    """The demo writes only where it is sure to overwrite nothing but its own files."""
    if folder.exists() and not (folder / NOTE).exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Error(f"{folder} is already there, and the demo did not make it. Name a new one: batchline demo FOLDER")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / NOTE).write_text(
        "`batchline demo` made this folder, and writes it again on each run. You can delete it.\n"
    )


def _step(title: str, command: click.Command, *arguments: object) -> None:
    words = list(map(str, arguments))
    say()
    say(title, "bold cyan")
    say(f"$ batchline {command.name} {command_line(words)}", "cyan")
    with command.make_context(command.name, words) as context:
        command.invoke(context)


def _feed(path: str) -> None:
    say()
    say('Feed it to a model, from Python (to="torch" or "jax" gives tensors)', "bold cyan")
    code = FEEDING.format(path=path)
    for line in code.splitlines():
        say(f"{'...' if line.startswith(' ') else '>>>'} {line}", "cyan")
    exec(code, {"bl": bl})  # what is shown is what runs
