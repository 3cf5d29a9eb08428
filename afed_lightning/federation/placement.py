"""Which of Fabric's processes trains which site."""


def place(costs: dict[str, int], holdings: dict[str, list[str]]) -> dict[str, str]:
    """Give each site to one of the processes that hold its rows: the most costly first, to the least loaded."""
    held = {process: set(sites) for process, sites in holdings.items()}
    loads, owners = dict.fromkeys(holdings, 0), {}
    for site in sorted(costs, key=lambda site: -costs[site]):
        owners[site] = min((process for process in held if site in held[process]), key=loads.__getitem__)
        loads[owners[site]] += costs[site]
    return owners
