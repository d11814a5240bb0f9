"""Fails if a dependency cannot be had under licences that go with Apache 2.0."""

import json
import re
import subprocess
import sys

ALLOWED = {
    "0BSD",
    "Apache-2.0",
    "Apache-2.0 WITH LLVM-exception",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "ISC",
    "MIT",
    # It binds only its own files, which are used unchanged.
    "MPL-2.0",
    "MPL-2.0+",
    "Unicode-3.0",
    "Zlib",
}


def is_allowed(expression: str) -> bool:
    """For an SPDX expression, in which AND binds more tightly than OR."""
    while inner := re.search(r"\(([^()]*)\)", expression):
        expression = expression.replace(inner[0], "MIT" if is_allowed(inner[1]) else "refused")
    choices = re.split(r" OR |/", expression)
    return any(all(part.strip() in ALLOWED for part in it.split(" AND ")) for it in choices)


def main() -> int:
    assert is_allowed("(MIT OR GPL-3.0) AND ISC") and not is_allowed("(MIT OR ISC) AND GPL-3.0")
    command = ["cargo", "metadata", "--locked", "--format-version=1"]
    packages = json.loads(subprocess.check_output(command))["packages"]
    refused = [package for package in packages if not is_allowed(package["license"] or "")]
    for package in refused:
        print(f"{package['name']} has the licence {package['license']}", file=sys.stderr)
    return int(bool(refused))


if __name__ == "__main__":
    sys.exit(main())
