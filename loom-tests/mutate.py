#!/usr/bin/env python3
"""Breaks the engine in one place at a time, and checks that a model notices.

Every mutant is compiled into one copy of the source, behind a switch that is read at run time.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ENGINE = HERE.parent / "src/engine"
COPY = HERE / "target/mutants"

SWITCH = """
fn mutant(number: usize) -> bool {
    static CHOSEN: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::env::var("MUTANT").unwrap().parse().unwrap());
    *CHOSEN == number
}
"""

ORDERING = re.compile(r"\b(Relaxed|Acquire|Release|AcqRel|SeqCst)\b")
ACCESS = re.compile(r"\.(load|store|swap|compare_exchange\w*|fetch_\w+)\(")
FUNCTION = re.compile(r"\bfn (\w+)")
# These say that a model has outgrown loom or has stopped racing, not that the pool is wrong.
NOT_A_CATCH = re.compile(r"self\.threads\.len\(\) < self\.max|the model has no race")


@dataclass
class Mutant:
    name: str
    file: Path
    span: tuple[int, int]
    becomes: str
    # Its row of mutants.toml, which has `model` or `survives`.
    row: dict


def code_of(file):
    """The file's text with comments, imports and unit tests blanked, so that offsets hold."""
    noise = r"//[^\n]*|^use [^;]*;|^#\[cfg\(test\)\].*"
    return re.sub(noise, lambda m: " " * len(m[0]), file.read_text(), flags=re.M | re.S)


def place(file, code, offset):
    return f"{file.relative_to(ENGINE)} {FUNCTION.findall(code, 0, offset)[-1]}"


def weaker(code, ordering):
    """The orderings that are one step below this one, for the access that it belongs to."""
    if ordering[0] != "SeqCst":
        return {"Relaxed": [], "AcqRel": ["Acquire", "Release"]}.get(ordering[0], ["Relaxed"])
    *_, access = ACCESS.finditer(code, 0, ordering.start())
    is_for_failure = ORDERING.search(code, access.end(), ordering.start())
    if access[1] == "load" or is_for_failure:
        return ["Acquire"]
    return ["Release" if access[1] == "store" else "AcqRel"]


def weakenings(rows):
    seen = Counter()
    for file in sorted(ENGINE.rglob("*.rs")):
        code = code_of(file)
        for ordering in ORDERING.finditer(code):
            for weak in weaker(code, ordering):
                name = f"{place(file, code, ordering.start())}: {ordering[0]} to {weak}"
                seen[name] += 1
                name += f" #{seen[name]}" if seen[name] > 1 else ""
                becomes = f"std::sync::atomic::Ordering::{weak}"
                yield Mutant(name, file, ordering.span(), becomes, rows.pop(name, {}))
    if rows:
        sys.exit(f"mutants.toml has orderings that the source does not: {list(rows)}")


def removals(rows):
    for row in rows:
        file = ENGINE / row["at"].split()[0]
        code, nth, becomes = code_of(file), row.get("nth", 1), row.get("becomes", "()")
        found = re.finditer(re.escape(row["code"]), code)
        spans = [m.span() for m in found if place(file, code, m.start()) == row["at"]]
        if len(spans) < nth:
            sys.exit(f"mutants.toml has code that the source does not: {row}")
        name = f"{row['at']}: `{row['code']}` to `{becomes}`" + (f" #{nth}" if nth > 1 else "")
        yield Mutant(name, file, spans[nth - 1], becomes, row)


def switched(file, mutants):
    """The file's text with a switch around each of its mutants. They may nest."""
    insertions = []
    for number, mutant in enumerate(mutants):
        if mutant.file == file:
            start, end = mutant.span
            opening = f"(if crate::mutant({number}) {{ {mutant.becomes} }} else {{ "
            insertions += [(start, -end, opening), (end, 0, " })")]
    text = file.read_text()
    for offset, _, insertion in sorted(insertions, reverse=True):
        text = text[:offset] + insertion + text[offset:]
    return text


def build(mutants):
    """Returns the models' executable."""
    for folder in HERE.parent / "src", HERE:
        shutil.rmtree(COPY / folder.name, ignore_errors=True)
        shutil.copytree(folder, COPY / folder.name, ignore=shutil.ignore_patterns("target"))
    for file in {mutant.file for mutant in mutants}:
        (COPY / file.relative_to(HERE.parent)).write_text(switched(file, mutants))
    root = COPY / "src/lib.rs"
    root.write_text("#![allow(warnings)]\n" + root.read_text() + SWITCH)
    command = ["cargo", "test", "--test=models", "--no-run", "--message-format=json-render-diagnostics"]
    command += ["--quiet", "--target-dir", COPY / "target"]
    built = subprocess.run(command, cwd=COPY / HERE.name, stdout=subprocess.PIPE, check=True)
    artifacts = (json.loads(line).get("executable") for line in built.stdout.splitlines())
    return next(filter(None, artifacts))


def failure(executable, number, filters):
    """How the first of the chosen models fails under this mutant, if one does."""
    command = [executable, "--test-threads=1", *filters]
    environment = os.environ | {"MUTANT": str(number)}
    errors = subprocess.run(command, env=environment, capture_output=True, text=True).stderr
    failed = re.search(r"FAILED: (.*): panicked at .*\n([^;\n]{,60})", errors)
    return f"{failed[1]}: {failed[2]}" if failed and not NOT_A_CATCH.search(errors) else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only mutants whose name matches")
    parser.add_argument(
        "--models", nargs="*", help="try the models that match, or all, not the named one"
    )
    arguments = parser.parse_args()
    table = tomllib.loads((HERE / "mutants.toml").read_text())
    mutants = [*weakenings(table["orderings"]), *removals(table["steps"])]
    chosen = [(n, m) for n, m in enumerate(mutants) if re.search(arguments.pattern, m.name)]
    if not chosen:
        sys.exit(f"no mutant's name matches {arguments.pattern!r}")
    executable = build(mutants)
    counts = Counter()
    for number, mutant in chosen:
        filters = arguments.models
        if filters is None and "model" in mutant.row:
            filters = ["--exact", mutant.row["model"]]
        if filters is not None:
            detail = failure(executable, number, filters)
            verdict = "caught" if detail else "MISSED"
        else:
            detail = mutant.row.get("survives")
            verdict = "excused" if detail else "UNLISTED"
        counts[verdict] += 1
        print(f"{verdict:8} {mutant.name}" + (f"\n{'':12} {detail}" if detail else ""), flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    sys.exit(bool(counts["MISSED"] or counts["UNLISTED"]))


if __name__ == "__main__":
    main()
