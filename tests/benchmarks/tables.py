"""Compare the unedited templates for tables with their peers, and print Markdown.

python -m tests.benchmarks.tables quality titanic.csv:Survived concrete.csv:strength
python -m tests.benchmarks.tables sizes 200 2000000
python -m tests.benchmarks.tables row adult.csv:income
python -m tests.benchmarks.tables speed

`quality` races the template `tabular` against CatBoost's defaults (pip install catboost),
`sizes` against scikit-learn's histogram boosting, and `row` against its own ONNX export. `speed`
races the template `mlp` against scikit-learn's MLP.
"""

import argparse
import hashlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from math import ceil
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold, train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

TEST_ROWS = 1000  # A small table is judged on several of its fifths, until it has this many.


def has_classes(y: pd.Series) -> bool:
    return y.dtype.kind not in "fi" or y.nunique() == 2


def with_graphnet(x: pd.DataFrame, y: pd.Series, new: pd.DataFrame, threads: int):
    """The answers for the `new` rows, and the classes that their columns stand for."""
    import graphnet as gn  # here, so that the process of `peer` does not load it

    model = gn.compile(gn.template("tabular"), data=(x, y), threads=threads)
    model.fit(x, y, progress=False)
    return (model.predict_proba(new), model.classes) if has_classes(y) else (model.predict(new), [])


def with_catboost(x: pd.DataFrame, y: pd.Series, new: pd.DataFrame, threads: int):
    import catboost

    texts = [name for name in x if x[name].dtype.kind not in "fiub"]
    x, new = (each.fillna(dict.fromkeys(texts, "")) for each in (x, new))
    kind = catboost.CatBoostClassifier if has_classes(y) else catboost.CatBoostRegressor
    model = kind(cat_features=texts, thread_count=threads, verbose=0, allow_writing_files=False)
    model.fit(x, y)
    return (
        (model.predict_proba(new), model.classes_) if has_classes(y) else (model.predict(new), [])
    )


def with_boosting(x: pd.DataFrame, y: pd.Series, new: pd.DataFrame, threads: int):
    texts = {name: "category" for name in x if x[name].dtype.kind not in "fiub"}
    with threadpool_limits(threads):
        model = HistGradientBoostingClassifier(random_state=0).fit(x.astype(texts), y)
        return model.predict_proba(new.astype(texts)), model.classes_


def measure(contender, x: pd.DataFrame, y: pd.Series, threads: int) -> tuple[float, float]:
    """The mean error on held-out fifths, and the mean seconds of CPU to train and predict."""
    folds = (StratifiedKFold if has_classes(y) else KFold)(5, shuffle=True, random_state=0)
    results = []
    for train, test in list(folds.split(x, y))[: ceil(5 * TEST_ROWS / len(x))]:
        start = time.process_time()
        answers, classes = contender(x.iloc[train], y.iloc[train], x.iloc[test], threads)
        seconds = time.process_time() - start
        if has_classes(y):
            error = log_loss(y.iloc[test], answers, labels=classes)
        else:
            error = root_mean_squared_error(y.iloc[test], answers) / y.std()
        results.append((error, seconds))
    return tuple(np.mean(results, axis=0))


def quality(tables: list[str], threads: int, peer_results: Path | None, folder: Path) -> None:
    kept = peer_results or folder / "peer.json"
    known = json.loads(kept.read_text()) if kept.exists() else {}
    print("| table | rows | columns | error | CatBoost's | ratio | seconds | CatBoost's |")
    print("| --- " * 8 + "|")
    figures = []
    for table in tables:
        name, _, target = table.rpartition(":")
        path = Path(name)
        x = pd.read_csv(path).dropna(subset=target)
        y = x.pop(target)
        key = f"{hashlib.sha256(path.read_bytes()).hexdigest()} {target} {threads}"
        if key not in known:
            known[key] = measure(with_catboost, x, y, threads)
            kept.write_text(json.dumps(known))
        error, seconds = measure(with_graphnet, x, y, threads)
        their_error, their_seconds = known[key]
        figures.append((error / their_error, seconds, their_seconds))
        print(
            f"| {path.stem} | {len(x):,} | {x.shape[1]} | {error:.3f} | {their_error:.3f} | "
            f"{error / their_error:.2f} | {seconds:.1f} | {their_seconds:.1f} |",
            flush=True,
        )
    ratios, ours, theirs = np.array(figures).T
    error, seconds = np.exp(np.log([ratios, ours / theirs]).mean(axis=1))
    print(
        f"\nError over CatBoost's: {error:.3f} as the geometric mean, {ratios.max():.2f} at worst."
    )
    print(f"Time: {seconds:.2f} as the geometric mean, {ours.sum() / theirs.sum():.2f} in all.")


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


def generated_table(rows: int) -> pd.DataFrame:
    """Twelve numbers (one with gaps), three categories and two classes."""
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
    return frame


def on_generated_rows(contender, rows: int) -> tuple[float, float, float]:
    """The log-loss on 20,000 more rows, the seconds of CPU, and the process's peak memory in GB."""
    x = generated_table(rows + 20_000)
    y, start = x.pop("churn"), time.process_time()
    answers, classes = contender(x[:rows], y[:rows], x[rows:], 1)
    seconds, usage = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF)
    return log_loss(y[rows:], answers, labels=classes), seconds, usage.ru_maxrss * 1024 / 1e9


def sizes(counts: list[int], folder: Path) -> None:
    print("| rows | model | log-loss | seconds | peak memory |\n" + "| --- " * 5 + "|")
    for rows in counts:
        for name, contender in (("`tabular`", with_graphnet), ("boosting", with_boosting)):
            with ProcessPoolExecutor(1) as process:
                error, seconds, peak = process.submit(on_generated_rows, contender, rows).result()
            print(
                f"| {rows:,} | {name} | {error:.3f} | {seconds:.1f} | {peak:.1f} GB |", flush=True
            )


def row(tables: list[str], folder: Path) -> None:
    import graphnet as gn
    from tests.onnx.support import session

    print("| table | columns | `predict` | ONNX Runtime | file |\n" + "| --- " * 5 + "|")
    for table in tables:
        name, _, target = table.rpartition(":")
        frame = pd.read_csv(name).dropna()
        model = gn.compile(gn.template("tabular"), data=frame, target=target, threads=1)
        model.fit(frame, steps=5, progress=False)
        model.save(saved := folder / "model.safetensors", optimizer=False)
        model.to_onnx(exported := folder / "model.onnx")
        runtime, record = session(exported), frame[list(model.features)].iloc[0].to_dict()
        as_numbers = {"yes": 1, "no": 0}  # The export takes a column of these as numbers.
        feeds = {
            each.name: np.array([record[each.name]], object)
            if "string" in each.type
            else np.array([as_numbers.get(record[each.name], record[each.name])], float)
            for each in runtime.get_inputs()
        }
        calls = partial(model.predict, record), partial(runtime.run, None, feeds)
        np.testing.assert_allclose(calls[0]().ravel(), calls[1]()[0].ravel(), 1e-4, 1e-4)
        ours, theirs = (min(timeit.repeat(call, number=50, repeat=20)) / 50e-6 for call in calls)
        print(
            f"| {Path(name).stem} | {len(record)} | {ours:.0f} µs | {theirs:.0f} µs | "
            f"{saved.stat().st_size / 1e6:.1f} MB |"
        )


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
    spec, data = folder / "net.json", folder / "large.csv"
    spec.write_text(timed("-m", "graphnet", "new", "mlp")[0])
    generated_table(rows).to_csv(data, index_label="id")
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
    add = commands.add_parser("quality", help="log-loss, or RMSE over the deviation").add_argument
    add("tables", nargs="+", metavar="FILE:TARGET")
    add("--threads", type=int, default=1)
    add("--peer-results", type=Path, help="a file that keeps CatBoost's results for the next run")
    add = commands.add_parser("sizes", help="error, time and memory on generated rows").add_argument
    add("counts", nargs="+", type=int, metavar="ROWS")
    add = commands.add_parser("row", help="the time to predict one row").add_argument
    add("tables", nargs="+", metavar="FILE:TARGET")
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
    os.environ["GRAPHNET_CACHE"] = ""  # Each time includes compiling, as on a new table.
    with tempfile.TemporaryDirectory() as folder:
        run = {"quality": quality, "sizes": sizes, "row": row, "speed": speed}[command]
        run(**options, folder=Path(folder))


if __name__ == "__main__":
    main()
