"""Reports, estimates and explanations in words."""

import json
from datetime import timedelta
from typing import Any

from pairloom.curation.report.reasons import MEANINGS


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def headline(report: dict[str, Any]) -> str:
    verdicts = ", ".join(f"{count:,} {verdict}" for verdict, count in report["verdicts"].items())
    samples, shards, pairs = (counted(report[f"{noun}s"], noun) for noun in ("sample", "shard", "pair"))
    lines = [f"Version {report['version']}: {samples} in {shards}.", f"{pairs}: {verdicts}."]
    if regions := report.get("regions"):
        lines.append(f"{counted(regions['count'], 'region')} in {counted(regions['samples'], 'sample')}.")
        if unread := sum(regions["unread_texts"].values()):
            lines[-1] += f" The detector reads English only, so {unread:,} texts were not searched."
    if since := (changes := report["changes"])["since"]:
        added, removed = changes["samples_added"], changes["samples_removed"]
        lines.append(f"Since version {since}: {counted(added, 'sample')} added, {removed:,} removed.")
    if held := sum(count for reason, count in report["reasons"].items() if reason.endswith("_suspect")):
        lines.append(f"Held out for review: {counted(held, 'pair')}. `pairloom review DATASET` lists them.")
    return "\n".join([*lines, *report.get("notes", ())])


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


def evidence(detail: str | None) -> str:
    """A row's `detail` in words. That of a comparison is a JSON object."""
    try:
        return ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in json.loads(detail or "{}").items())
    except (ValueError, AttributeError):
        return detail or ""


def estimate_text(estimate: dict[str, Any]) -> str:
    verdicts = ", ".join(f"{count:,} {verdict}" for verdict, count in estimate["verdicts"].items())
    sizes = (f"{estimate[name] / 1e6:,.1f} MB" for name in ("published_bytes", "total_bytes"))
    return "\n".join(
        [
            f"From {estimate['rows_tried']:,} of about {estimate['rows']:,} rows, expect about:",
            f"{estimate['samples']:,} samples (fewer, by the duplicates that a small part cannot show).",
            f"Pairs: {verdicts}.",
            *(f"{count:>12,}  {reason}" for reason, count in estimate["reasons"].items()),
            f"Time: {timedelta(seconds=round(estimate['seconds']))} on {estimate['workers']} workers.",
            "Disk: {} published, and {} while the job runs.".format(*sizes),
            "",
            *_plan_lines(estimate["plan"]),
        ]
    )


def _plan_lines(plan: dict[str, Any]) -> list[str]:
    rows: list[tuple[str, ...]] = [
        ("stage", "tasks", "files opened", "MB read", "MB shuffled", "files written", "core-hours")
    ]
    for title, at in [*plan["stages"].items(), ("All", plan)]:
        megabytes = (f"{at[name] / 1e6:,.1f}" for name in ("bytes_read", "bytes_shuffled"))
        counts = f"{at['tasks']:,}", f"{at['files_opened']:,}", *megabytes, f"{at['files_written']:,}"
        rows.append((title, *counts, f"{at['core_hours']:,.3f}"))
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    hours, memory = plan["accelerator_hours"], (plan[name] / 1e9 for name in ("driver_bytes", "worker_bytes"))
    unknown = "not known, because no model ran on a GPU here. The models' time is in the core-hours"
    return [
        *("  ".join([title.ljust(first), *map(str.rjust, cells, widths)]) for title, *cells in rows),
        f"Accelerator-hours: {unknown if hours is None else format(hours, ',.3f')}.",
        "Memory, without models: {:.1f} GB for the command, {:.1f} GB for a worker.".format(*memory),
    ]


def story_text(story: dict[str, Any]) -> str:
    lines = [f"Version {story['version']}: {counted(story['pair_count'], 'pair')}."]
    for pair in story["pairs"]:
        size = f", {pair['width']} x {pair['height']}" if pair["width"] else ""
        score = "" if pair["score"] is None else f", score {pair['score']:.3f}"
        lines += ["", pair["source"], f"  image    {_named(pair)}{size}"]
        if pair["text"] or pair["text_issue"]:
            issue = f" [left out: {pair['text_issue']}]" if pair["text_issue"] else ""
            lines.append(f"  text     {pair['text'] or ''} ({pair['lang']}{score}){issue}")
        lines.append(
            f"  {pair['verdict']:<8} "
            + "; ".join(filter(None, [_why(pair), pair["sample"] and f"sample {pair['sample']}"]))
        )
    for sample in story["samples"]:
        lines += ["", f"Sample {sample['sample']} in {sample['shard']}", f"  survivor {_named(sample)}"]
        lines += [f"  text     {text['text']} ({text['lang']})" for text in sample["texts"]]
        lines += [f"  copy     {_named(copy)}: {_why(copy)}" for copy in sample["copies"]]
    lines += [f"\nIn doubt: {doubt_text(pair)}" for pair in story["doubtful"]]
    for review in story["reviews"]:
        decision = "the same" if review["same"] else "different"
        lines.append("\n{who} found {first} and {second} {0} on {when}.".format(decision, **review))
    return "\n".join(lines)


def doubt_text(pair: dict[str, Any]) -> str:
    return f"{pair['key']} {pair['other']}  {evidence(pair['detail'])}"


def _named(row: dict[str, Any]) -> str:
    names = [f"{name} {row[name]}" for name in ("id", "key") if row.get(name) not in (None, row["origin"])]
    return ", ".join([row["origin"], *names])


def _why(row: dict[str, Any]) -> str:
    meaning = f" ({MEANINGS[row['reason']]})" if row["reason"] in MEANINGS else ""
    return "; ".join(filter(None, [f"{row['reason'] or ''}{meaning}", evidence(row["detail"])]))
