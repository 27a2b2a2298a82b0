"""The `opgraft` command."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import opgraft

from .._build.leftovers import coverage_of_builds
from .._measure import bench
from .._model.files import Model
from .._page import check_page
from .._toolchain import served_gpus
from . import check, demo, doctor, inspection
from .terminal import BAD_INPUT, exit_status, print_result, working

__all__ = ["main"]

_FAILED = 1
_SHAPE_OPTIONS = ("--shapes", "--input-shapes", "--test-input-shape")  # trtexec's, Polygraphy's and onnxsim's
_LIST_OPTIONS = frozenset(
    {"-n", "--nodes", "-t", "--op-types", "--arch", "--kernels", "--inputs", "--atol", "--rtol", *_SHAPE_OPTIONS}
)
# Typer exports only this subclass, and its versions differ in where the base lives.
_UsageError: Any = typer.BadParameter.__base__

_Model = Annotated[str, typer.Argument(metavar="MODEL", help="An ONNX file.", show_default=False)]
_Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, to stdout.")]
_Host = Annotated[str, typer.Option("--host", metavar="HOST", help="onnxruntime or tensorrt.")]
_Kernels = Annotated[
    list[str] | None, typer.Option("--kernels", metavar="FILE.py...", help="Files that declare your own kernels.")
]
_Html = Annotated[
    str | None, typer.Option("--html", metavar="FILE", help="Also write a page with the model's graph and kernels.")
]
_Shapes = Annotated[
    list[str] | None,
    typer.Option(
        *_SHAPE_OPTIONS, metavar="SHAPE...", help="Shapes of the model's inputs (x:2x3), or named sizes (batch=2)."
    ),
]
_Inputs = Annotated[
    list[str] | None,
    typer.Option("--inputs", metavar="FILE...", help="Data for the model's inputs: all.npz, or x=file.npy."),
]

_app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status: 0, 1 for a failed check, or 2 for a usage or input error."""
    words = _one_value_to_an_option(sys.argv[1:] if arguments is None else arguments)

    def command() -> int:
        try:
            return int(_app(words, prog_name="opgraft", standalone_mode=False) or 0)
        except _UsageError as error:
            name = error.ctx.command_path if error.ctx else "opgraft"
            raise opgraft.Error(f"{error.format_message().rstrip('.')}. See `{name} --help`.") from None
        except typer.Abort:  # how older versions report Ctrl-C
            raise KeyboardInterrupt from None

    return exit_status(command, as_json="--json" in words)


def _one_value_to_an_option(words: Sequence[str]) -> list[str]:
    """Rewrites `-n A B` as `-n A -n B`, which is all that Typer reads. A word ending in .onnx ends the list."""
    result: list[str] = []
    option = None
    for index, word in enumerate(words):
        if word == "--":
            return [*result, *words[index:]]
        if word.startswith("-") and not word[1:2].isdigit():
            name = word.partition("=")[0]
            option = name if name in _LIST_OPTIONS else None
        elif option and result[-1] != option:
            if word.endswith(".onnx"):
                option = None
            else:
                result.append(option)
        result.append(word)
    return result


@_app.callback(invoke_without_command=True)
def _opgraft(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
) -> None:
    """Fast, checked GPU operators for ONNX models. Start with `opgraft demo`."""
    if version:
        print_result(f"opgraft {opgraft.__version__}", {"version": opgraft.__version__}, as_json=as_json)
        raise typer.Exit
    if as_json:
        context.fail("--json goes after a command")
    if context.invoked_subcommand is None:
        print(context.get_help(), file=sys.stderr)
        raise typer.Exit(BAD_INPUT)


@_app.command("check")
def _check(
    model: _Model,
    host: Annotated[
        str | None, typer.Option("--host", metavar="HOST", help="onnxruntime or tensorrt. By default both.")
    ] = None,
    as_json: _Json = False,
) -> None:
    """Say what each host refuses or sends to the CPU, and the command that fixes it."""
    with working():
        found = check.check(model, host)
    print_result(str(found), found.to_dict(), as_json=as_json)


@_app.command("build")
def _build(
    model: _Model,
    output: Annotated[str, typer.Option("-o", "--output", metavar="FILE", help="Where to write the grafted model.")],
    nodes: Annotated[
        list[str] | None, typer.Option("-n", "--nodes", metavar="NAME...", help="Nodes to graft, with wildcards.")
    ] = None,
    op_types: Annotated[
        list[str] | None, typer.Option("-t", "--op-types", metavar="TYPE...", help="Op types to graft, with wildcards.")
    ] = None,
    arch: Annotated[
        list[str] | None,
        typer.Option(
            "--arch", metavar="ARCH...", help="Such as sm_90. By default the local GPUs, or else sm_75 sm_80 sm_90."
        ),
    ] = None,
    kernels: _Kernels = None,
    host: _Host = "onnxruntime",
    fp16: Annotated[bool, typer.Option("--fp16", help="Convert a float32 model to float16 first.")] = False,
    bf16: Annotated[bool, typer.Option("--bf16", help="The same, to bfloat16, which has float32's range.")] = False,
    tf32: Annotated[bool, typer.Option("--tf32", help="Graft float32 products too, and let them use TF32.")] = False,
    plan: Annotated[
        str | None, typer.Option("--plan", metavar="NAME", help="Keep only this plan, such as mma or cudnn.")
    ] = None,
    capacity: Annotated[
        int | None,
        typer.Option("--capacity", metavar="ROWS", help="The most rows of a sparse tensor, or of a Range from data."),
    ] = None,
    tune: Annotated[bool, typer.Option("--tune", help="Time the candidates on the GPU, and keep what wins.")] = False,
    shapes: _Shapes = None,
    inputs: _Inputs = None,
    as_json: _Json = False,
) -> None:
    """Replace nodes with generated or declared kernels. With no -n or -t, opgraft chooses the nodes."""
    with working() as warnings, coverage_of_builds() as coverages:
        grafted = opgraft.build(
            model,
            output,
            nodes,
            op_types,
            kernels,
            arch,
            host,
            fp16=fp16,
            bf16=bf16,
            tf32=tf32,
            plan=plan,
            capacity=capacity,
            tune=tune,
            shapes=shapes,
            inputs=inputs,
        )
        built, data = inspection.inspect(grafted), list(map(str, Model(grafted, Path(output).parent).data_files()))
    gpus = served_gpus(graft.description for graft in built.grafts)
    lines = [f"Wrote {' and '.join([output, *data])}: {built.summary()}.", gpus and f"It runs on {gpus}."]
    text = "\n".join([*filter(None, lines), str(coverages[-1])])
    found = {"output": output, "data": data, "warnings": warnings, "coverage": coverages[-1].to_dict()}
    print_result(text, found | built.to_dict(), as_json=as_json)


@_app.command("verify")
def _verify(
    model: _Model,
    device: Annotated[
        str | None,
        typer.Option(
            "--device",
            metavar="DEVICE",
            help="cuda (the default); emulator, which runs the model's source as native code; or cpu, for a library.",
        ),
    ] = None,
    host: Annotated[
        str | None, typer.Option("--host", metavar="HOST", help="Also run each node in onnxruntime or tensorrt.")
    ] = None,
    against: Annotated[
        str | None, typer.Option(metavar="ORIGINAL", help="Compare the whole model's outputs with this model's.")
    ] = None,
    kernels: _Kernels = None,
    library: Annotated[
        str | None, typer.Option("--library", metavar="FILE.so", help="Verify the nodes of this SDK library.")
    ] = None,
    shapes: _Shapes = None,
    inputs: _Inputs = None,
    atol: Annotated[
        list[str] | None, typer.Option(metavar="[OUTPUT:]X...", help="An absolute tolerance, instead of the default.")
    ] = None,
    rtol: Annotated[
        list[str] | None, typer.Option(metavar="[OUTPUT:]X...", help="A relative tolerance, instead of the default.")
    ] = None,
    huge: Annotated[
        bool | None, typer.Option(help="Look for indices that overflow 32 bits in generated grafts too, or in none.")
    ] = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="When one run counts as hung.")] = 120,
    save_inputs: Annotated[
        str | None, typer.Option(metavar="FILE.npz", help="Where failing inputs go, instead of the cache.")
    ] = None,
    as_json: _Json = False,
) -> None:
    """Check grafts, or an SDK library's nodes, for wrong values and for misuse of memory and streams."""
    with working():
        report = opgraft.verify(
            model,
            device,
            against=against,
            host=host,
            kernels=kernels,
            library=library,
            shapes=shapes or None,
            inputs=inputs or None,
            atol=atol,
            rtol=rtol,
            huge=huge,
            timeout=timeout,
            save_inputs=save_inputs,
        )
    print_result(str(report), report.to_dict(), as_json=as_json)
    raise typer.Exit(0 if report.passed else _FAILED)


@_app.command("bench")
def _bench(
    model: _Model,
    host: _Host = "onnxruntime",
    shapes: _Shapes = None,
    inputs: _Inputs = None,
    chart: Annotated[
        str | None, typer.Option("--chart", metavar="FILE", help="Also draw the times, as .png, .svg or .pdf.")
    ] = None,
    html: _Html = None,
    as_json: _Json = False,
) -> None:
    """Time the model, its grafts and each kernel on the GPU, beside the original nodes."""
    if html is not None:
        check_page(html)
    with working():
        timing = bench.bench(model, shapes, inputs, host, chart)
        if html is not None:
            inspection.inspect(model).write_page(html, timing)
    print_result(str(timing), timing.to_dict(), as_json=as_json)


@_app.command("inspect")
def _inspect(
    model: _Model,
    detail: Annotated[bool, typer.Option("--detail", help="List each graft, with its tensors and plans.")] = False,
    source: Annotated[bool, typer.Option("--source", help="The detail, with the CUDA source.")] = False,
    html: _Html = None,
    as_json: _Json = False,
) -> None:
    """Sum up the grafts, their kernels, and what stays with the host and why."""
    if html is not None:
        check_page(html)
    with working():
        found = inspection.inspect(model, with_source=source)
        text = "" if as_json else str(found) if detail or source else found.overview()
        if html is not None:
            found.write_page(html)
    print_result(text, found.to_dict(), as_json=as_json)


@_app.command("doctor")
def _doctor(as_json: _Json = False) -> None:
    """Show what this machine has, and what to install."""
    with working():
        diagnosis = doctor.diagnose()
    print_result(str(diagnosis), diagnosis.to_dict(), as_json=as_json)


@_app.command("cmake-dir")
def _cmake_dir(as_json: _Json = False) -> None:
    """Print the folder that CMake needs as opgraft_DIR, to find the C++ SDK."""
    folder = opgraft.cmake_dir()
    print_result(folder, {"cmake_dir": folder}, as_json=as_json)


@_app.command("demo")
def _demo(as_json: _Json = False) -> None:
    """Build, verify and time a small model. Works without a GPU."""
    with working():
        result = demo.demo()
    print_result(str(result), result.to_dict(), as_json=as_json)
    raise typer.Exit(0 if result.report.passed else _FAILED)
