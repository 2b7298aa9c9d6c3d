"""Fails if a source file imports from a layer above its own, or does what only another layer may."""

import re
import sys
from pathlib import Path

# From the bottom up. Each name is a folder or a file's stem, in the package.
LAYERS = [
    (
        *("_exceptions", "errors", "_values", "_options", "_quoting", "_reports", "_stats", "_caching"),
        *("_buffer", "_python", "_states"),
    ),
    ("_io",),
    ("_sql",),
    ("_types",),
    ("_catalog", "_wire"),
    ("_session",),
    ("_policy",),
    ("_connect",),
    ("_client",),
    ("_core", "_lending"),
    (
        *("_connection", "_connection_async", "_connection_methods", "_listener", "driver", "__init__"),
        *("_pool", "_pool_async", "_pool_base", "_pool_methods", "_adapting"),
    ),
    ("dbapi", "django", "sqlalchemy", "otel", "prometheus", "testing"),
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}
EDGES = len(LAYERS) - 1
ONLY_IN = {
    "_wire": (r"\blibpq\.h|libpq-fe|import libpq\b|\.libpq\b|\bPQ[a-z]\w+\(", "calls libpq"),
    "_io": (r"^\s*(import|from) (asyncio|select|selectors|gevent|posix\.\w+)\b|<poll\.h>|register_at_fork", "waits"),
}
# The one file that may write an object's fields, and the name that the object usually has.
OWNERS = {"Request": "request.pxi", "Execution": "execution.pxi", "PoolFacts": "pool_facts.pxi"}
USUAL_NAMES = {"request": "Request", "execution": "Execution", "facts": "PoolFacts"}
DECLARED = re.compile(rf"\b({'|'.join(OWNERS)}) (\w+(?: = [^,\n]*)?(?:, [a-z_]+(?: = [^,\n]*)?(?=,|$))*)", re.M)
IMPORT = re.compile(r"^\s*(?:from pqpool\.(\w+)|from pqpool c?import (\([^)]*\)|.*)|import pqpool\.(\w+))", re.M)


def faults_of(package: Path) -> list[str]:
    sources = {
        path.relative_to(package): path.read_text()
        for path in sorted(package.rglob("*"))
        if path.suffix in (".py", ".pyi", ".pyx", ".pxd", ".pxi", ".h")
    }
    layer_of = {path: path.parts[0].partition(".")[0] for path in sources}
    faults = [f"{path}: belongs to no layer" for path in sources if layer_of[path] not in HEIGHT]
    if faults:
        return faults
    core = "\n".join(text for path, text in sources.items() if HEIGHT[layer_of[path]] < EDGES)
    private = set(re.findall(r"(?:def |self\.|pool\.)(_[a-z]\w*)", core))
    for path, text in sources.items():
        layer = layer_of[path]
        is_edge = HEIGHT[layer] == EDGES
        for module, names, plain in IMPORT.findall(text):
            for name in [module or plain] if module or plain else re.findall(r"\w+", names):
                if HEIGHT.get(name, HEIGHT["__init__"]) > HEIGHT[layer]:
                    faults.append(f"{path}: imports {name}, which is above it")
                elif is_edge and name.startswith("_") and name != "_adapting":
                    faults.append(f"{path}: imports the private {name}")
        if is_edge:
            body = re.sub(r"(?m)^\s*(from|import) .*", "", text)
            used = set(re.findall(r"(?<!\bself)(?<!super\(\))\.(_[a-z]\w*)", body))
            faults += [f"{path}: uses the private {name}" for name in sorted(used & private)]
            continue
        for owner, (pattern, deed) in ONLY_IN.items():
            if layer != owner and re.search(pattern, text, re.M):
                faults.append(f"{path}: {deed} by itself, which is for {owner}")
        declared = {it.split()[0]: kind for kind, names in DECLARED.findall(text) for it in names.split(", ")}
        kinds = declared | USUAL_NAMES
        for name, field in re.findall(rf"\b({'|'.join(kinds)})\.(\w+)(?:, [\w.]+)* [-+|&^*]?= ", text):
            if path.name != (owner := OWNERS[kinds[name]]):
                faults.append(f"{path}: writes {name}.{field}, which is for {owner}")
        for included in re.findall(r'^include "(.*)/', text, re.M):
            if HEIGHT.get(included, HEIGHT[layer]) != HEIGHT[layer]:
                faults.append(f"{path}: includes a file of another layer")
    return faults


if __name__ == "__main__":
    sys.exit("\n".join(faults_of(Path(__file__).parents[1] / "src/pqpool")) or None)
