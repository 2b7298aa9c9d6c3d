"""Prints the lines that the tests never ran, and each layer's share that they did: from gcov and coverage.py."""

import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path

PACKAGE = Path("src/pqpool").resolve()
NO_STATEMENT = re.compile(r'\s*(#|"""|@|$|(async |c|cp)?def [^=]*(\(.*)?$)')
ran: dict[Path, dict[int, bool]] = defaultdict(dict)


def note(name: str, line: int, was_run: bool) -> None:
    # Cython names a file by its path from the checkout, or from the folder that imports start at.
    path = next((found for base in ("", "src") if (found := Path(base, name).resolve()).is_file()), None)
    if path is not None and path.is_relative_to(PACKAGE) and path.suffix in (".py", ".pyx", ".pxi"):
        ran[path][line] = ran[path].get(line, False) or was_run


# Generated code that follows a statement's is counted to the lines after it, which may hold none.
statements = {
    (Path(name).name, int(number))
    for generated in Path("build/cython").rglob("*.c")
    for number, name in re.findall(r'#line (\d+) "(.*)"', generated.read_text())
}
for counts in Path("build").rglob("*.gcda"):
    for file in json.loads(subprocess.check_output(["gcov", "--json-format", "--stdout", counts]))["files"]:
        for line in file["lines"]:
            if (Path(file["file"]).name, line["line_number"]) in statements:
                note(file["file"], line["line_number"], line["count"] > 0)
for name, file in json.loads(Path("coverage.json").read_text())["files"].items():
    if not name.endswith("_policy.py"):  # which is compiled
        for number in file["executed_lines"] + file["missing_lines"]:
            note(name, number, number not in file["missing_lines"])

layers: dict[str, list[bool]] = defaultdict(list)
for path, lines in sorted(ran.items()):
    name = path.relative_to(PACKAGE)
    text = path.read_text().splitlines()
    lines = {n: was_run for n, was_run in lines.items() if n <= len(text) and not NO_STATEMENT.match(text[n - 1])}
    layers[name.parts[0]] += lines.values()
    for number in sorted(number for number, was_run in lines.items() if not was_run):
        print(f"{name}:{number}: {text[number - 1].strip()}")
for layer, lines_run in filter(lambda item: item[1], layers.items()):
    print(f"{layer:24}{len(lines_run):6} lines {sum(lines_run) / len(lines_run):7.1%}")
