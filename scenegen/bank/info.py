"""Statistics of a bank's clips and of the recordings that its build excluded."""

from collections import Counter, defaultdict
from typing import Any

from scenegen.bank import format as layout
from scenegen.bank.reader import Bank
from scenegen.classes import SPLITS


def compute_bank_statistics(bank: Bank) -> dict[str, Any]:
    """Return the clip counts (total and per split) and the hours for each class, corpus, split and license."""
    groups: dict[str, dict[str, Counter[str]]] = {
        column: defaultdict(Counter) for column in ("class", "corpus", "split", "license")
    }
    groups["class"].update({name: Counter() for name in bank.classes.names})
    for row in bank.iter_table_rows(layout.CLIPS_FILE):
        row["class"] = bank.classes.get_name(int(row["class_id"]))
        hop_count = round(float(row["seconds"]) * layout.HOPS_PER_S)
        for column, group in groups.items():
            counts = group[row[column]]
            counts[row["split"]] += 1
            counts["hops"] += hop_count
    exclusion_counts = Counter((row["corpus"], row["reason"]) for row in bank.iter_table_rows(layout.EXCLUSIONS_FILE))
    return {
        **{key: bank.summary[key] for key in ("clips", "hours", "synthetic", "fingerprint")},
        **{
            f"by_{column}": {
                name: {
                    "clips": sum(counts[split] for split in SPLITS),
                    "hours": round(counts["hops"] / layout.HOPS_PER_S / 3600, 4),
                    **{split: counts[split] for split in SPLITS},
                }
                for name, counts in group.items()
            }
            for column, group in groups.items()
        },
        "left_out": [
            {"corpus": corpus, "reason": reason, "recordings": count}
            for (corpus, reason), count in sorted(exclusion_counts.items())
        ],
    }
