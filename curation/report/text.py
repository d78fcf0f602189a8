"""A version's report for the terminal."""

from typing import Any


def headline(report: dict[str, Any]) -> str:
    verdicts = ", ".join(f"{count:,} {verdict}" for verdict, count in report["verdicts"].items())
    shards = f"{report['shards']:,} shard{'s' * (report['shards'] != 1)}"
    lines = [f"Version {report['version']}: {report['samples']:,} samples in {shards}."]
    lines.append(f"{report['pairs']:,} pairs: {verdicts}.")
    if since := (changes := report["changes"])["since"]:
        added, removed = changes["samples_added"], changes["samples_removed"]
        lines.append(f"Since version {since}: {added:,} samples added, {removed:,} removed.")
    return "\n".join(lines)


def reasons_table(report: dict[str, Any]) -> str:
    rows = report["reasons"].items()
    return "\n".join(f"{count:>12,}  {report['reason_verdicts'][reason]:<8} {reason}" for reason, count in rows)


def full_text(report: dict[str, Any]) -> str:
    languages = [f"{'language':>12}" + "".join(f"{verdict:>12}" for verdict in report["verdicts"])]
    for lang, funnel in report["languages"].items():
        languages.append(f"{lang:>12}" + "".join(f"{count:>12,}" for count in funnel.values()))
    overlaps = [f"{count:>12,}  images overlap {source}" for source, count in report["eval_overlaps"].items()]
    sections = headline(report), reasons_table(report), "\n".join(languages), "\n".join(overlaps)
    return "\n\n".join(filter(None, sections))
