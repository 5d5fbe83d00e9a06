"""Hide libraries' unwind data, derive the rules from their instructions, and compare.

    python -m benchmarks.derived [--stripped] ADDRESSES LIBRARY...

With --stripped the symbols are hidden too. docs/evidence.md has the results.
"""

import sys
from collections import Counter

from tests.live.hidden_rules import compare


def main(arguments):
    is_stripped = "--stripped" in arguments
    count, *paths = (word for word in arguments if word != "--stripped")
    total = Counter()
    for path in paths:
        outcomes, wrong = compare(path, int(count), is_stripped)
        total += outcomes
        print(path, dict(outcomes), *wrong[:10], sep="\n  ", flush=True)
    print(dict(total))
    return bool(total["wrong"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
