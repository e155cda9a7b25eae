"""Runs benchmark suites and writes their pages in docs/benchmarks."""

import argparse
import importlib
import pkgutil
import re

from benchmarks import chart, harness, report, suites


def main():
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", default=known, help=f"any of: {', '.join(known)}")
    parser.add_argument("--only", metavar="REGEX", help="run matching cases; write no page")
    parser.add_argument("--no-peers", action="store_true", help="time ndload alone; write no page")
    arguments = parser.parse_args()

    for name in arguments.suites:
        suite = importlib.import_module(f"benchmarks.suites.{name}")
        table, versions = [], {}
        for case in suite.cases():
            if not re.search(arguments.only or "", case.title):
                continue
            if arguments.no_peers:
                case.contenders = [each for each in case.contenders if each.environment == "ndload"]
            figures, seen = harness.measure(case)
            versions |= seen
            for row in report.rows(case, figures):
                print(row, flush=True)
                table.append(row)
        if table and not (arguments.only or arguments.no_peers):
            path = harness.ROOT / "docs" / "benchmarks" / f"{name}.md"
            path.parent.mkdir(exist_ok=True)
            path.write_text(report.page(name, suite, table, versions), encoding="utf-8")
            chart.draw()


if __name__ == "__main__":
    main()
