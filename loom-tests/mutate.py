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
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ENGINE = HERE.parent / "src/engine"
COPY = HERE / "target/mutants"

SWITCH = """
fn mutant(number: usize) -> bool {
    static CHOSEN: std::sync::LazyLock<Option<usize>> =
        std::sync::LazyLock::new(|| std::env::var("MUTANT").ok()?.parse().ok());
    *CHOSEN == Some(number)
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


def pattern_of(code):
    """Matches `code` however rustfmt has broken its lines."""
    tokens = re.findall(r"\w+|\S", code)
    return r"\s*".join(r"(?:,\s*)?\)" if token == ")" else re.escape(token) for token in tokens)


def weaker(code, ordering):
    """The orderings that are one step below this one, for the access that it belongs to."""
    if ordering[0] != "SeqCst":
        return {"Relaxed": [], "AcqRel": ["Acquire", "Release"]}.get(ordering[0], ["Relaxed"])
    *_, access = ACCESS.finditer(code, 0, ordering.start())
    is_for_failure = ORDERING.search(code, access.end(), ordering.start())
    if access[1] == "load" or is_for_failure:
        return ["Acquire"]
    return ["Release" if access[1] == "store" else "AcqRel"]


def weakenings(rows, stale):
    seen, rows = Counter(), dict(rows)
    for file in sorted(ENGINE.rglob("*.rs")):
        code = code_of(file)
        for ordering in ORDERING.finditer(code):
            for weak in weaker(code, ordering):
                name = f"{place(file, code, ordering.start())}: {ordering[0]} to {weak}"
                seen[name] += 1
                name += f" #{seen[name]}" if seen[name] > 1 else ""
                becomes = f"std::sync::atomic::Ordering::{weak}"
                yield Mutant(name, file, ordering.span(), becomes, rows.pop(name, {}))
    stale += rows


def removals(rows, stale):
    """Where a row's function no longer has its code, the file's only match stands in."""
    for row in rows:
        file = ENGINE / row["at"].split()[0]
        code = code_of(file) if file.exists() else ""
        nth, becomes = row.get("nth", 1), row.get("becomes", "()")
        found = [match.span() for match in re.finditer(pattern_of(row["code"]), code)]
        spans = [span for span in found if place(file, code, span[0]) == row["at"]]
        spans = found if len(found) == 1 else spans
        name = f"{row['at']}: `{row['code']}` to `{becomes}`" + (f" #{nth}" if nth > 1 else "")
        if len(spans) < nth:
            stale.append(name)
        else:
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
    # Under another name it can share the dependencies that the models were built with.
    for manifest in (COPY / HERE.name).glob("Cargo.*"):
        manifest.write_text(manifest.read_text().replace("ringpool-loom", "ringpool-mutants"))
    command = ["cargo", "test", "--test=models", "--no-run", "--message-format=json-render-diagnostics"]
    command += ["--quiet", "--target-dir", HERE / "target"]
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


def judge(executable, number, mutant, filters):
    if filters is None and "model" in mutant.row:
        filters = ["--exact", mutant.row["model"]]
    if filters is None:
        reason = mutant.row.get("survives")
        return "excused" if reason else "UNLISTED", mutant.name, reason
    detail = failure(executable, number, filters)
    return "caught" if detail else "MISSED", mutant.name, detail


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only mutants whose name matches")
    parser.add_argument(
        "--models", nargs="*", help="try the models that match, or all, not the named one"
    )
    parser.add_argument(
        "--check", action="store_true", help="only compare the table with the source"
    )
    arguments = parser.parse_args()
    table, stale = tomllib.loads((HERE / "mutants.toml").read_text()), []
    mutants = [*weakenings(table["orderings"], stale), *removals(table["steps"], stale)]
    chosen = [(n, m) for n, m in enumerate(mutants) if re.search(arguments.pattern, m.name)]
    if not chosen:
        sys.exit(f"no mutant's name matches {arguments.pattern!r}")
    counts = Counter()

    def report(verdict, name, detail=None):
        counts[verdict] += 1
        print(f"{verdict:8} {name}" + (f"\n{'':12} {detail}" if detail else ""), flush=True)

    for name in stale:
        report("STALE", name, "the table has it, and the source does not")
    if arguments.check:
        for _, mutant in chosen:
            if not mutant.row:
                report("UNLISTED", mutant.name)
    else:
        executable = build(mutants)
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            for verdict in threads.map(lambda c: judge(executable, *c, arguments.models), chosen):
                report(*verdict)
    print(f"{len(chosen)} mutants", *(f"{n} {verdict}" for verdict, n in counts.items()), sep=", ")
    sys.exit(any(verdict.isupper() for verdict in counts))


if __name__ == "__main__":
    main()
