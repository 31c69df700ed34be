"""The mark `spread`: of all combinations of a test's parameters, a few in which each value still comes."""

from collections import Counter, defaultdict


def surplus(items):
    """Those that are left to --thorough."""
    grids = defaultdict(list)
    for item in items:
        if item.get_closest_marker("spread") and hasattr(item, "callspec"):
            grids[item.path, item.originalname].append(item)
    return {item for grid in grids.values() for item in _surplus(grid, **grid[0].get_closest_marker("spread").kwargs)}


def _surplus(grid, times=1, whole=None):
    """Each value comes `times` times, if it can. The value `whole` keeps all of its combinations."""
    left = {
        item: [(name, repr(value)) for name, value in item.callspec.params.items()]
        for item in grid
        if whole is None or whole not in item.callspec.params.values()
    }
    seen = Counter()

    def gain(item):
        return sum(seen[value] < times for value in left[item]), -sum(seen[value] for value in left[item])

    while left and gain(best := max(left, key=gain))[0]:
        seen.update(left.pop(best))
    return left
