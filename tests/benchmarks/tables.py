"""Compare the unedited template `tabular` with scikit-learn's MLP, and print Markdown.

python -m tests.benchmarks.tables quality titanic.csv:Survived wine.data:c1
python -m tests.benchmarks.tables speed
"""

import argparse
import io
import json
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def graphnet(*arguments: object) -> str:
    """What the command prints."""
    from graphnet.cli import main  # here, so that the peer's process does not load it

    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        try:
            main(list(map(str, arguments)))
        except SystemExit as end:
            if end.code:
                raise RuntimeError(err.getvalue()) from None
    return out.getvalue()


def write_template(folder: Path) -> Path:
    path = folder / "net.json"
    path.write_text(graphnet("new", "tabular"))
    return path


def preprocessing(x: pd.DataFrame) -> ColumnTransformer:
    """As a careful user would: no ids or free text, and small codes taken as categories."""
    head = x.head(10_000)
    distinct, filled = head.nunique(), head.count()
    is_text = head.dtypes.map(lambda dtype: dtype.kind not in "fiub")
    is_whole = head.dtypes.map(lambda dtype: dtype.kind == "i")
    is_id = distinct > filled * np.where(is_text, 0.5, np.where(is_whole, 0.9, 1))
    is_category = is_text | (is_whole & (distinct <= 5))
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    categories = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return ColumnTransformer(
        [
            ("numbers", numbers, x.columns[~is_id & ~is_category]),
            ("categories", categories, x.columns[~is_id & is_category]),
        ]
    )


def read(path: Path, has_header: bool) -> pd.DataFrame:
    first = path.read_text().partition("\n")[0]
    separator = next((each for each in ";,\t" if each in first), r"\s+")
    frame = pd.read_csv(path, sep=separator, header=0 if has_header else None, na_values="?")
    return frame if has_header else frame.rename(columns=lambda at: f"c{at + 1}")


def peer_scores(train: pd.DataFrame, test: pd.DataFrame, target: str, seed: int) -> list[float]:
    """Trained to convergence, and with early stopping."""
    x, y, scores = train.drop(columns=target), train[target], []
    for early_stopping in (False, True):
        options = {"max_iter": 500, "early_stopping": early_stopping, "random_state": seed}
        mlp = MLPClassifier(**options)
        if not has_classes(y):
            mlp = TransformedTargetRegressor(MLPRegressor(**options), transformer=StandardScaler())
        model = make_pipeline(preprocessing(x), mlp).fit(x, y)
        scores.append(model.score(test.drop(columns=target), test[target]))
    return scores


def has_classes(y: pd.Series) -> bool:
    return y.dtype.kind not in "fi" or y.nunique() == 2


def split_scores(path: Path, target: str, seed: int, spec: Path) -> list[float]:
    """graphnet's, then the peer's. graphnet gets the file's own lines, a fifth held back."""
    lines = [line + "\n" for line in path.read_text().splitlines() if line.strip()]
    header = lines[:1] if target in lines[0] else []
    frame = read(path, bool(header))
    strata = frame[target] if has_classes(frame[target]) else None
    parts = train_test_split(frame, test_size=0.2, random_state=seed, stratify=strata)
    train, test, model = (spec.with_name(name) for name in ("train.csv", "test.csv", "model"))
    for file, part in zip((train, test), parts, strict=True):
        file.write_text("".join(header + [lines[len(header) + row] for row in part.index]))
    graphnet("train", spec, train, "--target", target, "--out", model, "--force")
    metrics = json.loads(graphnet("evaluate", model, test, "--json"))
    return [metrics.get("accuracy", metrics.get("r2")), *peer_scores(*parts, target, seed)]


def quality(tables: list[str], splits: int, folder: Path) -> None:
    print("| table | graphnet | MLP | MLP, early stopping | against the better |")
    print("| --- | --- | --- | --- | --- |")
    spec = write_template(folder)
    for table in tables:
        path, _, target = table.rpartition(":")
        scores = [split_scores(Path(path), target, seed, spec) for seed in range(splits)]
        ours, *theirs = means = 100 * np.mean(scores, axis=0)
        cells = " | ".join(f"{mean:.1f}" for mean in means)
        print(f"| {Path(path).name} | {cells} | {ours - max(theirs):+.1f} |", flush=True)


def write_large_table(path: Path, rows: int) -> None:
    """An id, twelve numbers (one with gaps), three categories and two classes."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 12))
    frame = pd.DataFrame((x * rng.uniform(1, 100, 12)).round(4)).add_prefix("x")
    score = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + x[:, 3:] @ rng.normal(0, 0.3, 9)
    for name, count in (("plan", 4), ("channel", 8), ("region", 20)):
        codes = rng.integers(count, size=rows)
        frame[name] = np.array([f"{name} {at}" for at in range(count)])[codes]
        score += rng.normal(0, 0.5, count)[codes]
    frame.loc[rng.random(rows) < 0.05, "x11"] = np.nan
    frame["churn"] = np.where(score + rng.normal(0, 0.5, rows) > np.median(score), "yes", "no")
    frame.to_csv(path, index_label="id")


def peer(path: Path, epochs: int, batch_size: int) -> None:
    """What `graphnet train` does: read, hold out a tenth, encode, train the same layers, score."""
    frame = pd.read_csv(path)
    y = frame.pop("churn")
    x, x_held, y, y_held = train_test_split(frame, y, test_size=0.1, random_state=0, stratify=y)
    mlp = MLPClassifier((128, 64), batch_size=batch_size, max_iter=epochs, n_iter_no_change=epochs)
    print(make_pipeline(preprocessing(x), mlp).fit(x, y).score(x_held, y_held))


def timed(*command: object) -> tuple[str, float, float]:
    """The output of a Python process, its seconds, and its seconds of CPU."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    output = subprocess.run([sys.executable, *map(str, command)], check=True, capture_output=True)
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return output.stdout.decode(), seconds, sum(after[:2]) - sum(before[:2])


def speed(rows: int, epochs: int, folder: Path) -> None:
    spec, data = write_template(folder), folder / "large.csv"
    write_large_table(data, rows)
    flags = ["--target", "churn", "--epochs", epochs, "--out", folder / "model", "--json"]
    output, seconds, cpu = timed("-m", "graphnet", "train", spec, data, *flags)
    result = json.loads(output)
    epochs = len(result["history"]["loss"])
    print(f"| {rows:,} rows, {epochs} epochs | seconds | of CPU | accuracy | ratio | of CPU |")
    print("| --- | --- | --- | --- | --- | --- |")
    print(f"| graphnet | {seconds:.1f} | {cpu:.1f} | {result['metrics']['accuracy']:.2%} | | |")
    for batch_size in (json.loads(spec.read_text())["train"]["batch_size"], 200):
        output, theirs, their_cpu = timed("-m", __spec__.name, "peer", data, epochs, batch_size)
        print(
            f"| pandas and MLP, batch {batch_size} | {theirs:.1f} | {their_cpu:.1f} | "
            f"{float(output):.2%} | {theirs / seconds:.1f}× | {their_cpu / cpu:.1f}× |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__spec__.name}", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    add = commands.add_parser("quality", help="accuracy or R² on held-out rows").add_argument
    add("tables", nargs="+", metavar="FILE:TARGET")
    add("--splits", type=int, default=5)
    add = commands.add_parser("speed", help="end to end, on a generated CSV").add_argument
    add("--rows", type=int, default=1_000_000)
    add("--epochs", type=int, default=5)
    add = commands.add_parser("peer", help="the process that `speed` times").add_argument
    for name, kind in (("path", Path), ("epochs", int), ("batch_size", int)):
        add(name, type=kind)
    options = vars(parser.parse_args())
    command = options.pop("command")
    warnings.simplefilter("ignore")  # The MLP warns whenever it reaches its last epoch.
    if command == "peer":
        peer(**options)
        return
    with tempfile.TemporaryDirectory() as folder:
        {"quality": quality, "speed": speed}[command](**options, folder=Path(folder))


if __name__ == "__main__":
    main()
