"""The command line. A command imports what it needs when it runs, so that --help is fast."""

import argparse
import atexit
import gc
import io
import sys
import traceback
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, get_args

from dasweep.errors import BadInput, Failure, describe_resource_error
from dasweep.execution.process_settings import raise_gc_threshold
from dasweep.identifiers import QUERIES, MetricName
from dasweep.storage.remote_path import parse_path
from dasweep.storage.urls import is_url, redact_urls

# Each `_define_*` function adds a command's arguments to a parser, and returns its handler.
type Handler = Callable[[Namespace], None]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, by default the process's, and return the exit status."""
    commands = "\n".join(f"  {name:9}{define.__doc__}" for name, define in COMMANDS.items())
    parser = ArgumentParser(
        "dasweep",
        description=f"Domain adaptation without target labels.\n\ncommands:\n{commands}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="see: dasweep COMMAND --help")
    selected = parser.parse_args(arguments)
    define_command = COMMANDS[selected.command]
    parser = ArgumentParser(f"dasweep {selected.command}", description=define_command.__doc__)
    handle_command = define_command(parser)
    options = parser.parse_intermixed_args(selected.arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    raise_gc_threshold()
    atexit.register(_skip_final_collection)
    try:
        handle_command(options)
    except KeyboardInterrupt:
        print("\nInterrupted. Run the same command again to resume.", file=sys.stderr)
        return 130
    except Failure as error:
        print(f"Error: {redact_urls(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, BadInput) else 1
    except Exception as error:
        message = describe_resource_error(traceback.format_exc())
        if not (message or isinstance(error, OSError)):
            raise
        print(f"Error: {message or error}", file=sys.stderr)
        return 1
    return 0


def _skip_final_collection() -> None:
    """Collecting PyTorch's objects at shutdown takes a second."""
    if "triton" not in sys.modules:  # timm imports it, and it prints each uncollected object
        gc.freeze()


def _define_launch(parser: ArgumentParser) -> Handler:
    """Run a sweep. The same --out again resumes it."""
    add = parser.add_argument
    add("spec", metavar="SPEC", help="a sweep file, or a shipped sweep such as quickstart")
    add("overrides", nargs="*", default=[], metavar="key=value", help="such as train.steps=100")
    add("--out", type=parse_path, metavar="DIR", help="a directory or URL (default: runs/<name>)")
    add("--only", type=_split_names, default=[], metavar="NAME,...", help="these tasks or groups")
    add("--dry-run", action="store_true", help="show the plan and start nothing")
    _add_backend_options(parser)

    def handle_launch(options: Namespace) -> None:
        from dasweep.execution.backends import LocalBackend
        from dasweep.execution.ray_head import start_ray

        needs_ray = not (options.local or options.dry_run)
        with start_ray(options.address) if needs_ray else nullcontext() as ray_endpoint:
            from dasweep.config.loader import filter_sweep, read_sweep

            sweep = read_sweep(options.spec, options.overrides)
            selected = filter_sweep(sweep, options.only)

            from dasweep import pipeline

            if options.dry_run:
                return pipeline.show_dry_run(selected, options.address)
            backend = ray_endpoint or LocalBackend.IN_PROCESS
            pipeline.launch_sweep(sweep, selected, options.out, backend)

    return handle_launch


def _define_adapt(parser: ArgumentParser) -> Handler:
    """Train on a labeled source, and predict an unlabeled target."""
    parser.usage = "dasweep adapt SOURCE [SOURCE ...] TARGET [options] [key=value ...]"
    add = parser.add_argument
    add("inputs", nargs="+", metavar="SOURCE TARGET", help="tables, arrays or image directories")
    add("--label", metavar="COLUMN", help="the source's column of classes (default: label)")
    add(
        "--out",
        type=parse_path,
        metavar="DIR",
        help="a directory or URL (default: runs/<target's name>)",
    )
    add("--encoder", metavar="NAME", help="a pretrained model for text or images, or its directory")
    add("--metric", choices=get_args(MetricName), help="what to maximize (default: accuracy)")
    add("--target-labels", metavar="FILE", help="labels of a few target rows: `row` and the label")
    add("--time-limit", type=float, metavar="SECONDS", help="search for about this long")
    _add_backend_options(parser)
    _add_read_options(parser)

    def handle_adapt(options: Namespace) -> None:
        from dasweep.execution.backends import LocalBackend, start_process_pool
        from dasweep.execution.ray_head import start_ray

        overrides = list(filter(_is_override, options.inputs))
        paths = [parse_path(text) for text in options.inputs if text not in overrides]
        if len(paths) < 2:
            parser.error("give a labeled SOURCE and an unlabeled TARGET")
        output_directory = options.out or Path("runs", paths[-1].resolve().stem)
        backend_context: Any = (
            start_ray(options.address) if options.address else start_process_pool()
        )
        with nullcontext(LocalBackend.IN_PROCESS) if options.local else backend_context as backend:
            from dasweep.auto_sweep import run_auto_sweep
            from dasweep.config.document import format_overrides

            settings = _get_values(options, "metric", "target_labels", "time_limit")
            overrides += format_overrides(settings)
            read_options = _get_read_options(options)
            run_auto_sweep(
                paths, read_options, options.encoder, overrides, output_directory, backend
            )

    return handle_adapt


def _define_predict(parser: ArgumentParser) -> Handler:
    """Predict the classes of new data with a saved model."""
    add = parser.add_argument
    _add_model_options(parser)
    add(
        "--out",
        type=parse_path,
        metavar="FILE",
        required=True,
        help="a .csv, .tsv or .parquet file",
    )

    def handle_predict(options: Namespace) -> None:
        from dasweep.batch_prediction import predict_file
        from dasweep.model import Model

        model = Model.load(options.model, _get_networks(options))
        print(predict_file(model, options.data, options.out, _get_read_options(options)))

    return handle_predict


def _define_export(parser: ArgumentParser) -> Handler:
    """Write the model of a run or a trial, as a directory or ONNX, or a trial's sweep file."""
    add = parser.add_argument
    add("run", type=parse_path, metavar="RUN", help="a run directory")
    add(
        "--out",
        type=parse_path,
        metavar="PATH",
        required=True,
        help="a new directory, .onnx or .yaml",
    )
    add("--task", metavar="SOURCE->TARGET", help="needed if the run has several")
    add("--trial", metavar="ID", help="such as cuda-0-003 (default: the delivered model)")
    _add_network_option(parser)

    def handle_export(options: Namespace) -> None:
        from dasweep.trial_export import export_run

        export_run(options.run, options.out, options.task, options.trial, _get_networks(options))
        print(f"Exported to {options.out}")

    return handle_export


def _define_evaluate(parser: ArgumentParser) -> Handler:
    """Measure a saved model on labeled data."""
    add = parser.add_argument
    _add_model_options(parser)
    add("--label", metavar="COLUMN", help="the column of classes (default: as in training)")

    def handle_evaluate(options: Namespace) -> None:
        from dasweep.evaluation.saved_model import evaluate_model
        from dasweep.model import Model
        from dasweep.reporting.summary_tables import format_evaluation

        model = Model.load(options.model, _get_networks(options))
        print(format_evaluation(evaluate_model(model, options.data, **_get_read_options(options))))

    return handle_evaluate


def _define_suggest(parser: ArgumentParser) -> Handler:
    """Choose target rows to label, and add them to RUN/to_label.csv."""
    add = parser.add_argument
    _add_labeling_options(parser)
    add("--rows", type=int, default=50, metavar="N", help="how many to add (default: 50)")
    add("--seed", type=int, help="draws the sample, on the first call (default: the run's)")

    def handle_suggest(options: Namespace) -> None:
        from dasweep.labeling import suggest_rows

        suggest_rows(options.run, options.rows, options.task, options.seed, options.encoding)

    return handle_suggest


def _define_refine(parser: ArgumentParser) -> Handler:
    """Improve a run's model with a few target labels, and estimate its accuracy."""
    _add_labeling_options(parser)
    parser.add_argument("file", type=parse_path, metavar="FILE", help="to_label.csv, filled in")

    def handle_refine(options: Namespace) -> None:
        from dasweep.labeling import refine_run

        refine_run(options.run, options.file, options.task, options.encoding)

    return handle_refine


def _define_board(parser: ArgumentParser) -> Handler:
    """Show the summary of one or more runs, or query their leaderboards."""
    add = parser.add_argument
    add("runs", nargs="+", type=parse_path, metavar="RUN", help="a run directory")
    query_help = f"SQL over leaderboard and summary, or: {', '.join(QUERIES)}"
    add("--sql", metavar="QUERY", help=query_help)
    add("--format", choices=["table", "markdown", "latex", "csv"], default="table")

    def handle_board(options: Namespace) -> None:
        from dasweep.reporting.query import render_board

        print("\n\n".join(render_board(options.runs, options.sql, options.format)))

    return handle_board


def _define_report(parser: ArgumentParser) -> Handler:
    """Write a run's report.html, at any time."""
    parser.add_argument("run", type=parse_path, metavar="RUN", help="a run directory")
    parser.add_argument("--all", action="store_true", help="t-SNE of every task, not just three")

    def handle_report(options: Namespace) -> None:
        from dasweep.reporting.html import write_report

        path = write_report(options.run, tsne_task_count=None if options.all else 3)
        print(f"The report is in {path}")

    return handle_report


def _define_ui(parser: ArgumentParser) -> Handler:
    """Serve a run's curves in TensorBoard, on loopback."""
    parser.add_argument("run", type=parse_path, metavar="RUN", help="a run directory")
    parser.add_argument("--port", type=int, help="default: 6006, or the next free one")

    def handle_ui(options: Namespace) -> None:
        from dasweep.reporting.tensorboard import serve_tensorboard

        serve_tensorboard(options.run, options.port)

    return handle_ui


def _add_model_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a run's models/<task>, or a run with one task")
    add("data", metavar="DATA", type=parse_path, help="of the kind that the model was trained on")
    _add_network_option(parser)
    _add_read_options(parser)


def _add_network_option(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--network", metavar="MODULE:CLASS", action="append", help="the model's custom network")


def _add_labeling_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=parse_path, metavar="RUN", help="a run directory")
    add("--task", metavar="'SOURCE->TARGET'", help="needed if the run has several")
    add("--encoding", default="utf-8", help="of the label file, such as cp1252 (default: utf-8)")


def _add_backend_options(parser: ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--address", metavar="ADDR", help="run on this Ray cluster")
    add("--local", action="store_true", help="run in this process, where breakpoint() works")


def _add_read_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading data files").add_argument
    add("--encoding", help="such as cp1252 or utf-16 (default: utf-8)")
    add("--header", type=_split_names, metavar="NAME,...", help="the columns, if no row names them")
    add("--decimal", choices=".,", metavar="MARK", help=". or , if the numbers are ambiguous")
    add("--missing", type=_split_names, metavar="TEXT,...", help="more missing values, such as NA")


def _get_read_options(options: Namespace) -> dict[str, Any]:
    values = _get_values(options, "label", "encoding", "header", "decimal", "missing")
    return {key: value for key, value in values.items() if value}


def _get_values(options: Namespace, *keys: str) -> dict[str, Any]:
    return {key: value for key in keys if (value := getattr(options, key, None)) is not None}


def _get_networks(options: Namespace) -> list[str]:
    """Return the values of --network, whose modules may be in the working directory."""
    if options.network:
        sys.path.append(str(Path.cwd()))
    return options.network or []


def _is_override(text: str) -> bool:
    return "=" in text and not is_url(text) and not Path(text).exists()


def _split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


COMMANDS = {
    "adapt": _define_adapt,
    "suggest": _define_suggest,
    "refine": _define_refine,
    "predict": _define_predict,
    "evaluate": _define_evaluate,
    "launch": _define_launch,
    "export": _define_export,
    "board": _define_board,
    "report": _define_report,
    "ui": _define_ui,
}
