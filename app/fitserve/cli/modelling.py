"""Commands that fit models and use them."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from fitserve.cli.shell import (
    NOT_PROMOTED,
    Data,
    Json,
    Options,
    Ref,
    Url,
    connected,
    data_of,
    options_of,
    print_json,
    print_metrics,
    print_table,
    say,
)

commands = typer.Typer()

Target = Annotated[str | None, typer.Option(help="The column to predict.")]
Formula = Annotated[str | None, typer.Option(help="In place of --target and --features: 'y ~ ns(age, 4) + region'.")]
Kind = Annotated[str | None, typer.Option(help="Such as logistic, glm or mlp.", show_default="auto")]
Features = Annotated[str | None, typer.Option(help="Columns to use, between commas.", show_default="all")]
Output = Annotated[Path | None, typer.Option("--output", "-o", help="A file to write.", show_default="standard output")]

_FORMS: dict[str, Any] = {".parquet": "parquet", ".arrow": "arrow", ".json": "json"}


@commands.command()
def fit(
    name: str,
    file: Data,
    target: Target = None,
    formula: Formula = None,
    kind: Kind = None,
    features: Features = None,
    options: Options = None,
    url: Url = None,
    json: Json = False,
) -> None:
    """Fit a new version of a model, and wait for it."""
    with connected(url) as client:
        version = client.fit(name, data_of(file), **_request(options, target, formula, kind, features))
    if json:
        print_json(version)
    else:
        how = f"{version['estimator']['kind']} on {version['fit']['rows']:,} rows, in {version['fit']['seconds']:.2f} s"
        say(f"Fitted {name}@{version['version']}: {how}.")
        if len(members := version["members"] or ()) > 1:
            say("It blends " + ", ".join(f"{each['kind']} ({each['weight']:.0%})" for each in members) + ".")
        print_metrics({"training rows": version["metrics"]["train"], "held-out rows": version["metrics"]["validation"]})
    if promotion := version.get("promotion"):
        say(
            f"{promotion['alias']} now names it." if promotion["promoted"] else f"Not promoted. {promotion['reason']}",
            err=True,
        )
        raise typer.Exit(0 if promotion["promoted"] else NOT_PROMOTED)


@commands.command()
def predict(
    ref: Ref,
    file: Data = "-",
    output: Output = None,
    keep: Annotated[str | None, typer.Option(help="Input columns to pass through, between commas.")] = None,
    options: Options = None,
    url: Url = None,
    json: Json = False,
) -> None:
    """Predict each row of a file. The answers are CSV, or as the output's name says: .parquet, .arrow or .json."""
    form: Any = "json" if json else _FORMS.get(output.suffix if output else "", "csv")
    with connected(url) as client:
        content = client.predict_file(ref, data_of(file), form, **options_of(options, keep=keep))
        (output.write_bytes if output else sys.stdout.buffer.write)(content)


@commands.command()
def score(ref: Ref, file: Data = "-", options: Options = None, url: Url = None, json: Json = False) -> None:
    """Measure a model on rows that include the target."""
    from fitserve.client.printing import experience_lines

    with connected(url) as client:
        scores = client.score(ref, data_of(file), **options_of(options))
    if json:
        return print_json(scores)
    metrics = scores["metrics"]
    print_metrics({f"{scores['rows']:,} rows": metrics, "a constant guess": metrics.get("constant")})
    return say("\n".join(["", *experience_lines(metrics)])) if "tenths" in metrics else None


@commands.command()
def summary(
    ref: Ref, limit: Annotated[int, typer.Option(help="How many terms.")] = 200, url: Url = None, json: Json = False
) -> None:
    """Print a model's coefficients, as R would, and its most important columns."""
    with connected(url) as client:
        found = client.summary(ref, limit)
    return print_json(found) if json else say(str(found))


@commands.command()
def relativities(ref: Ref, output: Output = None, url: Url = None) -> None:
    """Write a linear model's tables of relativities as CSV."""
    with connected(url) as client:
        (output.write_bytes if output else sys.stdout.buffer.write)(client.relativities(ref).encode())


@commands.command()
def evaluate(
    file: Data,
    target: Target = None,
    formula: Formula = None,
    method: Annotated[
        str, typer.Option(help="Or bias_variance, learning_curve, compare, information, column_tests.")
    ] = "cross_validation",
    kind: Kind = None,
    features: Features = None,
    options: Options = None,
    url: Url = None,
    json: Json = False,
) -> None:
    """Measure a way of fitting, without storing a model."""
    with connected(url) as client:
        result = client.evaluate(data_of(file), method=method, **_request(options, target, formula, kind, features))
    if json:
        print_json(result)
    elif method == "cross_validation":
        print_table(
            ["metric", "mean", "std"], ([name, each["mean"], each["std"]] for name, each in result["metrics"].items())
        )
    elif method == "learning_curve":
        titles = ["rows", f"training {result['metric']}", f"held-out {result['metric']}"]
        print_table(
            titles, ([each["rows"], each["train_error"], each["validation_error"]] for each in result["points"])
        )
    elif method == "column_tests":
        titles = ["column", "df", result["test"].replace("_", " "), "p"]
        print_table(titles, ([name, *each.values()] for name, each in result["columns"].items()))
    elif method == "information":
        titles = ["column", f"{result['unit']} of {result['entropy']:.4g} that it gives"]
        print_table(titles, ([name, each["mutual_information"]] for name, each in result["columns"].items()))
    else:
        print_metrics({"value": result.get("metrics", result)})
        say(result.get("noise_method", ""))


@commands.command()
def report(
    ref: Ref,
    output: Annotated[Path | None, typer.Option("--output", "-o", show_default="MODEL.html")] = None,
    url: Url = None,
) -> None:
    """Save a model's report, one HTML file."""
    with connected(url) as client:
        page, output = client.report(ref), output or Path(f"{ref}.html")
        output.write_text(page, "utf-8")
    say(f"Wrote {output}.", err=True)


def _request(
    options: list[str] | None, target: str | None, formula: str | None, kind: str | None, features: str | None
) -> dict[str, Any]:
    fields = options_of(options, target=target, formula=formula, kind=kind, features=features)
    if not fields.keys() & {"target", "formula"}:
        raise typer.BadParameter("Give --target or --formula.")
    return fields
